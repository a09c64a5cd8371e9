// Package certificate keeps the webhooks' certificate in its Secret, and its authority in the webhook configurations.
package certificate

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/installed"
)

// Rotate adds the job to the manager. The function that it returns serves straight from the Secret,
// as the copy that is mounted in dir lags by up to a minute.
func Rotate(ctx context.Context, mgr manager.Manager, namespace, dir string) (func(*tls.ClientHelloInfo) (*tls.Certificate, error), error) {
	key := client.ObjectKey{Namespace: namespace, Name: installed.WebhookSecret}
	if _, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{}); err != nil {
		return nil, err
	}
	if err := mgr.AddReadyzCheck("authority", authorityPublished(mgr, key)); err != nil {
		return nil, err
	}
	current := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		var secret corev1.Secret
		if err := mgr.GetCache().Get(hello.Context(), key, &secret); err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		return &certificate, err
	}
	return current, rotator.AddRotator(mgr, &rotator.CertRotator{
		SecretKey:      key,
		CertDir:        dir,
		CAName:         "gleaner-ca",
		CAOrganization: "gleaner.dev",
		DNSName:        fmt.Sprintf("%s.%s.svc", installed.WebhookService, namespace),
		IsReady:        make(chan struct{}),
		FieldOwner:     installed.Controller,
		Webhooks: []rotator.WebhookInfo{
			{Name: installed.MutatingWebhooks, Type: rotator.Mutating},
			{Name: installed.ValidatingWebhooks, Type: rotator.Validating},
		},
	})
}

// authorityPublished keeps a new controller from being Ready, and so an install from ending, while the API server would
// refuse its certificate. Once it has passed it stays so: an unready replica would mend nothing.
func authorityPublished(mgr manager.Manager, key client.ObjectKey) healthz.Checker {
	var passed atomic.Bool
	return func(request *http.Request) error {
		if passed.Load() {
			return nil
		}
		var secret corev1.Secret
		if err := mgr.GetCache().Get(request.Context(), key, &secret); err != nil {
			return err
		}
		webhooks, err := installed.Webhooks(request.Context(), mgr.GetAPIReader())
		if err != nil {
			return err
		}
		authority := secret.Data["ca.crt"]
		published := len(authority) > 0
		for _, webhook := range webhooks {
			published = published && bytes.Contains(webhook.CABundle, authority)
		}
		if !published {
			return errors.New("the webhook configurations do not have the certificate's authority yet")
		}
		passed.Store(true)
		return nil
	}
}
