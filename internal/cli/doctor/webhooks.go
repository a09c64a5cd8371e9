package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Both the controller and cert-manager renew well before this.
	expiryWarning  = 14 * 24 * time.Hour
	fixCertificate = "see that the controller, or cert-manager, runs and read its log: it issues and renews the certificate"
)

// checkCertificates verifies the serving certificate as the API server does, against each webhook's caBundle.
func (e *examination) checkCertificates(ctx context.Context) error {
	configs, err := installed.Webhooks(ctx, e)
	if err != nil {
		return err
	}
	controller := e.component("controller")
	if len(configs) == 0 || controller == nil {
		return nil // other checks say so
	}
	var secret corev1.Secret
	if err := e.Get(ctx, client.ObjectKey{Namespace: controller.namespace, Name: installed.WebhookSecret}, &secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	chain, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
	if err != nil {
		e.report(Error, fmt.Sprintf("Secret %s/%s holds no certificate", controller.namespace, installed.WebhookSecret), fixCertificate)
		return nil //nolint:nilerr // it is a finding, not a failure to check
	}
	problems := groups{}
	for name, config := range configs {
		if err := verify(chain, config, e.now); err != nil {
			problems.add(Finding{Severity: Error, Message: "the API server would refuse the webhooks' certificate: " + err.Error(), Fix: fixCertificate}, name)
		}
	}
	e.reportGroups(problems)
	expiry := "the webhooks' certificate is valid for " + inspect.Age(chain[0].NotAfter, e.now)
	if len(problems) == 0 && chain[0].NotAfter.Sub(e.now) < expiryWarning {
		e.report(Warning, expiry, fixCertificate)
	}
	e.passIfSilent(expiry)
	return nil
}

func verify(chain []*x509.Certificate, config admissionv1.WebhookClientConfig, now time.Time) error {
	roots, err := cert.NewPoolFromBytes(config.CABundle)
	if err != nil {
		return fmt.Errorf("caBundle: %w", err)
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), CurrentTime: now}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if service := config.Service; service != nil {
		options.DNSName = service.Name + "." + service.Namespace + ".svc"
	}
	_, err = chain[0].Verify(options)
	return err
}

func (e *examination) checkWebhooks(ctx context.Context) error {
	mutating := &admissionv1.MutatingWebhookConfiguration{}
	for _, required := range []struct {
		kind, name string
		into       client.Object
	}{
		{"MutatingWebhookConfiguration", installed.MutatingWebhooks, mutating},
		{"ValidatingWebhookConfiguration", installed.ValidatingWebhooks, &admissionv1.ValidatingWebhookConfiguration{}},
		{"ValidatingAdmissionPolicyBinding", "gleaner-frozen-pod-marks", &admissionv1.ValidatingAdmissionPolicyBinding{}},
		{"ValidatingAdmissionPolicyBinding", "gleaner-adopted-pods", &admissionv1.ValidatingAdmissionPolicyBinding{}},
		{"ValidatingAdmissionPolicyBinding", "gleaner-agent-own-pods", &admissionv1.ValidatingAdmissionPolicyBinding{}},
		{"ValidatingAdmissionPolicyBinding", "gleaner-agent-own-node", &admissionv1.ValidatingAdmissionPolicyBinding{}},
	} {
		if err := e.require(ctx, required.kind, required.name, required.into); err != nil {
			return err
		}
	}
	if mutating.Name == "" {
		return nil
	}
	return e.tryConversion(ctx)
}

// tryConversion has the API server admit a pod that opts in, in a dry run, and so tries the whole way to the webhook.
func (e *examination) tryConversion(ctx context.Context) error {
	namespace := metav1.NamespaceDefault
	if controller := e.component("controller"); controller != nil {
		namespace = controller.namespace
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "gleaner-doctor-"},
		Spec: corev1.PodSpec{SchedulerName: v1alpha1.SchedulerName, Containers: []corev1.Container{{
			Name: "probe", Image: "never-pulled",
			Resources: corev1.ResourceRequirements{Requests: reclaimed.Resources{CPU: 100, Memory: 64 << 20}.List()},
		}}},
	}
	err := e.Create(ctx, pod, client.DryRunAll)
	says := func(parts ...string) bool {
		return err != nil && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) })
	}
	switch {
	case err == nil && reclaimed.ByName(pod):
		e.report(Warning, "a pod that opts in is converted to the earlier form, which keeps Karpenter from removing its node",
			"finish the upgrade: a scheduler pod, or the holder of the scheduler's Lease, is of an earlier release")
	case err == nil && reclaimed.Is(pod):
		e.report(OK, "a pod that opts in is converted", "")
	case err == nil && pod.Spec.SchedulerName != v1alpha1.SchedulerName:
		e.report(Note, "pods that opt in go, unconverted, to the default scheduler", "to convert them, set spec.admission: Convert in the policy")
	case err == nil:
		e.report(Error, "a pod that opts in is not converted", fixReinstall)
	case says("failed calling webhook", v1alpha1.GroupName):
		e.report(Error, "pods that opt in cannot be created: "+err.Error(), "see that the controller runs, and that the API server may reach its pods on port 9443; the chart's controller.ports.webhook and controller.hostNetwork change where it listens")
	case says("denied the request", "convert."+v1alpha1.GroupName):
		e.report(OK, "the webhook answers; it does not convert pods in namespace "+namespace, "")
	default:
		return err
	}
	return nil
}
