// Package installed names the objects of an installation that Gleaner's own code looks up. The chart gives the same names.
package installed

import (
	"cmp"
	"context"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Controller names the controller's lease, and the source of its events and writes.
const Controller = "gleaner-controller"

// SchedulerLease is the one that the leading scheduler holds.
const SchedulerLease = "gleaner-scheduler"

// SizesConfigMap holds the records of what each workload has used.
const SizesConfigMap = "gleaner-workload-sizes"

// The webhook configurations, their Service, and the Secret of their certificate.
const (
	// MutatingWebhooks run in the order of their names, and these must see what injectors and VPA have done.
	MutatingWebhooks   = "zz-gleaner"
	ValidatingWebhooks = "gleaner"
	WebhookService     = "gleaner-webhook"
	WebhookSecret      = "gleaner-webhook-cert"
)

// Labels are those of one component's objects. Other software in the namespace may have a component of the same name.
func Labels(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "gleaner", "app.kubernetes.io/component": component}
}

// Webhooks returns, by name, how the API server calls each webhook. It leaves out a configuration that is missing,
// as one is during an uninstall.
func Webhooks(ctx context.Context, c client.Reader) (map[string]registration.WebhookClientConfig, error) {
	var mutating registration.MutatingWebhookConfigurationList
	var validating registration.ValidatingWebhookConfigurationList
	err := cmp.Or(
		c.List(ctx, &mutating, client.MatchingFields{metav1.ObjectNameField: MutatingWebhooks}),
		c.List(ctx, &validating, client.MatchingFields{metav1.ObjectNameField: ValidatingWebhooks}),
	)
	configs := map[string]registration.WebhookClientConfig{}
	for _, configuration := range mutating.Items {
		for _, webhook := range configuration.Webhooks {
			configs[webhook.Name] = webhook.ClientConfig
		}
	}
	for _, configuration := range validating.Items {
		for _, webhook := range configuration.Webhooks {
			configs[webhook.Name] = webhook.ClientConfig
		}
	}
	return configs, err
}
