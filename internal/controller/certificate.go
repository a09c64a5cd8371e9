package controller

import (
	"context"
	"crypto/tls"
	"fmt"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/installed"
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
