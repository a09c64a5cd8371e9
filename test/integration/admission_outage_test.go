package integration

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const webhookRoute = sandbox.WebhookService + "." + sandbox.Namespace

func TestAControllerOutageStopsOnlyPodsThatOptIn(t *testing.T) {
	c := newCluster(t)
	namespace := c.namespace(t)
	certificates := &rotator.CertRotator{CAName: "gleaner-ca", DNSName: webhookRoute + ".svc", ExtKeyUsages: new([]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth})}
	now := time.Now()
	authority, err := certificates.CreateCACert(now.Add(-48*time.Hour), now.AddDate(10, 0, 0))
	must(t, err)
	expiredCert, expiredKey, err := certificates.CreateCertPEM(authority, now.Add(-48*time.Hour), now.Add(-24*time.Hour))
	must(t, err)
	must(t, c.InstallWebhooks(t.Context()))
	mutating := &registration.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "zz-gleaner"}}
	c.update(t, mutating, func() {
		for i := range mutating.Webhooks {
			mutating.Webhooks[i].ClientConfig.CABundle = authority.CertPEM
		}
	})
	validating := &registration.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "gleaner"}}
	c.update(t, validating, func() {
		for i := range validating.Webhooks {
			validating.Webhooks[i].ClientConfig.CABundle = authority.CertPEM
		}
	})

	job, boosted := optedInPod(namespace, "job", "1", "1Gi"), sandbox.Pod(namespace, "boosted", "1", "1Gi")
	boosted.Annotations = map[string]string{v1alpha1.AnnotationStartupBoost: "3x"}
	createBystanders := func(t *testing.T) {
		peer, other := sandbox.Pod(namespace, "peer", "1", "1Gi"), sandbox.Pod(namespace, "other", "1", "1Gi")
		peer.Labels, other.Spec.SchedulerName = map[string]string{"koordinator.sh/qosClass": "BE"}, "volcano"
		for _, pod := range []*corev1.Pod{
			peer, other, sandbox.Pod(namespace, "plain", "", ""), sandbox.Pod("kube-system", "dns", "1", "1Gi"), sandbox.Pod(sandbox.Namespace, "ours", "1", "1Gi"),
		} {
			must(t, c.Client.Create(t.Context(), pod, client.DryRunAll))
		}
	}

	t.Run("with no replicas", func(t *testing.T) {
		c.refusesEventually(t, job, "failed calling webhook")
		createBystanders(t)
		c.admitsEventually(t, boosted, leftOnline(corev1.DefaultSchedulerName))
		driver := job.DeepCopy()
		driver.Labels = map[string]string{"spark-role": "driver"}
		c.admitsEventually(t, driver, leftOnline(v1alpha1.SchedulerName))
		c.remove(t, &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}})
		c.create(t, &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}})
	})

	t.Run("with an expired certificate", func(t *testing.T) {
		expired, err := tls.X509KeyPair(expiredCert, expiredKey)
		must(t, err)
		server := httptest.NewUnstartedServer(nil)
		server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{expired}}, log.New(io.Discard, "", 0)
		server.StartTLS()
		defer server.Close()
		c.Route(webhookRoute, server.Listener.Addr().String())
		c.refusesEventually(t, job, "certificate has expired")
		createBystanders(t)
		c.admitsEventually(t, boosted, leftOnline(corev1.DefaultSchedulerName))
	})

	t.Run("while it hangs, it is not even called for them, or for a pause", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		var calls atomic.Int32
		go func() {
			for {
				connection, err := listener.Accept()
				if err != nil {
					return
				}
				defer connection.Close()
				calls.Add(1)
			}
		}()
		c.Route(webhookRoute, listener.Addr().String())
		createBystanders(t)
		c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Paused = true })
		if calls.Load() != 0 {
			t.Errorf("the API server called the controller %d times", calls.Load())
		}
		c.admitsEventually(t, boosted, leftOnline(corev1.DefaultSchedulerName))
		if calls.Load() == 0 {
			t.Error("the listener did not see the call for a boost either")
		}
	})

	t.Run("it serves a supplied certificate", func(t *testing.T) {
		cert, key, err := certificates.CreateCertPEM(authority, now.Add(-time.Hour), now.Add(time.Hour))
		dir := t.TempDir()
		must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "tls.crt"), cert, 0o600), os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600)))
		c.controller(t, "--rotate-certs=false", "--cert-dir="+dir)
		c.admitsEventually(t, job, func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") })
	})

	t.Run("it renews an expired certificate of its own", func(t *testing.T) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-webhook-cert"}}
		c.update(t, secret, func() {
			secret.Data = map[string][]byte{"ca.crt": authority.CertPEM, "ca.key": authority.KeyPEM, "tls.crt": expiredCert, "tls.key": expiredKey}
		})
		controller := c.controller(t, "--leader-elect")
		c.admitsEventually(t, job, func(pod *corev1.Pod, _ string) error { return lentAs(pod, "1", "1Gi") })
		if c.get(t, secret); !bytes.Equal(secret.Data["ca.crt"], authority.CertPEM) {
			t.Error("the authority was replaced too")
		}
		neverForbidden(t, controller)
	})
}

func TestTheControllerIsNotReadyUntilTheAPIServerTrustsIt(t *testing.T) {
	c := newCluster(t)
	controller := c.controller(t)
	controller.Kill()

	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "gleaner-controller"}}
	var rules []rbacv1.PolicyRule
	c.update(t, role, func() {
		rules = slices.Clone(role.Rules)
		role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.ResourceNames, "gleaner") })
	})
	validating := &registration.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "gleaner"}}
	c.update(t, validating, func() { validating.Webhooks[0].ClientConfig.CABundle = nil })
	controller.NoWait = true
	must(t, controller.Start(t.Context()))
	eventually(t, func() error {
		if !strings.Contains(controller.Log(), "cannot update resource") {
			return errors.New("the controller has not tried to publish its authority")
		}
		if err := controller.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "authority failed") {
			return errors.Join(errors.New("the controller should be waiting for its authority"), err)
		}
		return nil
	})

	c.update(t, role, func() { role.Rules = rules })
	must(t, controller.WaitReady(t.Context()))
	if c.get(t, validating); len(validating.Webhooks[0].ClientConfig.CABundle) == 0 {
		t.Error("the controller is Ready, and a webhook has no authority")
	}
}
