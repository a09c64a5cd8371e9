// Package installed names the objects of an installation that Gleaner's own code looks up. The chart gives the same names.
package installed

// The webhook configurations, and the Secret of their certificate.
const (
	// MutatingWebhooks run in the order of their names, and these must see what injectors and VPA have done.
	MutatingWebhooks   = "zz-gleaner"
	ValidatingWebhooks = "gleaner"
	WebhookSecret      = "gleaner-webhook-cert"
)

// Labels are those of one component's objects. Other software in the namespace may have a component of the same name.
func Labels(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "gleaner", "app.kubernetes.io/component": component}
}
