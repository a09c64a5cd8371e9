package controller

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/installed"
)

// The names that the manifests give.
const (
	component      = "gleaner-controller"
	webhookService = "gleaner-webhook"
)

// rotateCertificate keeps a certificate in the Secret and its authority in the webhook configurations.
// The function that it returns serves straight from the Secret, as a mounted copy lags by up to a minute.
func rotateCertificate(ctx context.Context, mgr manager.Manager, options Options) (func(*tls.ClientHelloInfo) (*tls.Certificate, error), error) {
	key := client.ObjectKey{Namespace: options.Namespace, Name: installed.WebhookSecret}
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
		CertDir:        options.CertDir,
		CAName:         "gleaner-ca",
		CAOrganization: "gleaner.dev",
		DNSName:        fmt.Sprintf("%s.%s.svc", webhookService, options.Namespace),
		IsReady:        make(chan struct{}),
		FieldOwner:     component,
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
		bundles, err := publishedBundles(request.Context(), mgr.GetAPIReader())
		if err != nil {
			return err
		}
		authority := secret.Data["ca.crt"]
		if len(authority) == 0 || slices.ContainsFunc(bundles, func(bundle []byte) bool { return !bytes.Contains(bundle, authority) }) {
			return errors.New("the webhook configurations do not have the certificate's authority yet")
		}
		passed.Store(true)
		return nil
	}
}

// publishedBundles leaves out a configuration that is missing, as one is during an uninstall.
func publishedBundles(ctx context.Context, c client.Reader) (bundles [][]byte, err error) {
	var mutating registration.MutatingWebhookConfigurationList
	var validating registration.ValidatingWebhookConfigurationList
	err = errors.Join(
		c.List(ctx, &mutating, client.MatchingFields{metav1.ObjectNameField: installed.MutatingWebhooks}),
		c.List(ctx, &validating, client.MatchingFields{metav1.ObjectNameField: installed.ValidatingWebhooks}),
	)
	for _, configuration := range mutating.Items {
		for _, webhook := range configuration.Webhooks {
			bundles = append(bundles, webhook.ClientConfig.CABundle)
		}
	}
	for _, configuration := range validating.Items {
		for _, webhook := range configuration.Webhooks {
			bundles = append(bundles, webhook.ClientConfig.CABundle)
		}
	}
	return bundles, err
}
