package installed

import (
	"cmp"
	"context"

	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
