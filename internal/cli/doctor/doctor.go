// Package doctor checks an installation of Gleaner, and says how to fix what is wrong. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Note    Severity = "note"
	Warning Severity = "warning"
	Error   Severity = "error"
)

// Finding is one thing that a check has seen.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Objects  []string `json:"objects,omitempty"`
	Fix      string   `json:"fix,omitempty"`
}

const (
	fixReinstall = "install Gleaner again, with helm upgrade --install or kubectl apply -f manifests/install.yaml"
	fixCRDs      = "kubectl apply -f manifests/crds/"
)

// examination is what the checks share. Earlier ones fill it for later ones.
type examination struct {
	client.Client
	server discovery.DiscoveryInterfaceWithContext
	now    time.Time

	scheduler  inspect.Scheduler
	components []component
	agents     *appsv1.DaemonSet // nil if not installed
	snapshot   *inspect.Snapshot // nil without the CRDs
	pods       []corev1.Pod      // those that have to do with Gleaner, once they are read

	check    string
	findings []Finding
}

// Examine runs every check. It fails only if the cluster cannot be reached.
func Examine(ctx context.Context, c client.Client, server discovery.DiscoveryInterfaceWithContext, now time.Time) ([]Finding, error) {
	info, err := server.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reaching the cluster: %w", err)
	}
	e := &examination{Client: c, server: server, now: now, scheduler: inspect.ReadScheduler(ctx, c)}
	for _, check := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"CRDs", e.checkCRDs},
		{"components", e.checkComponents},
		{"versions", func(context.Context) error { return e.checkVersions(info.GitVersion) }},
		{"RBAC", e.checkRBAC},
		{"certificates", e.checkCertificates},
		{"webhooks", e.checkWebhooks},
		{"policy", e.checkPolicy},
		{"nodes", e.checkNodes},
		{"LimitRanges", e.checkLimitRanges},
		{"confinement", e.checkConfinement},
		{"workloads", e.checkWorkloads},
	} {
		e.check = check.name
		switch err := check.run(ctx); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case apierrors.IsForbidden(err):
			e.report(Warning, "not checked: "+err.Error(), "run doctor as a user who may read this")
		case err != nil:
			e.report(Error, "not checked: "+err.Error(), "see that the API server is healthy, and try again")
		}
	}
	if len(e.components) == 0 && e.snapshot == nil {
		return withoutInstallation(e.findings), nil
	}
	return e.findings, nil
}

// withoutInstallation says once that Gleaner is not there, so that what it has left behind stands out.
func withoutInstallation(findings []Finding) []Finding {
	absent := func(finding Finding) bool { return finding.Fix == fixReinstall || finding.Fix == fixCRDs }
	if !slices.ContainsFunc(findings, func(finding Finding) bool { return finding.Check == "components" && absent(finding) }) {
		return findings // they could not be read
	}
	return append([]Finding{{Check: "components", Severity: Error, Message: "Gleaner is not installed", Fix: "if it should be, " + fixReinstall}},
		slices.DeleteFunc(findings, func(finding Finding) bool {
			return absent(finding) || finding.Severity == OK && finding.Check != "workloads"
		})...)
}

// Errors counts the findings that are errors.
func Errors(findings []Finding) int {
	count := 0
	for _, finding := range findings {
		if finding.Severity == Error {
			count++
		}
	}
	return count
}

func (e *examination) report(severity Severity, message, fix string, objects ...string) {
	e.findings = append(e.findings, Finding{Check: e.check, Severity: severity, Message: message, Objects: objects, Fix: fix})
}

// passIfSilent reports a pass, unless the present check has found something.
func (e *examination) passIfSilent(message string) {
	if n := len(e.findings); n == 0 || e.findings[n-1].Check != e.check {
		e.report(OK, message, "")
	}
}
