package controller

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"gleaner.dev/gleaner/internal/controller/admission"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/dialect"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Options are the controller's flags.
type Options struct {
	WebhookBindAddress     string
	MetricsBindAddress     string
	HealthProbeBindAddress string
	LeaderElect            bool
	Namespace              string
	CertDir                string
	RotateCerts            bool
	SchedulerNames         []string
	Compat                 []string
	MaxBoostCPU            resource.QuantityValue
	GangReleaseAfter       time.Duration
}

// DefaultOptions returns the flags' defaults.
func DefaultOptions() Options {
	return Options{
		WebhookBindAddress:     ":9443",
		MetricsBindAddress:     ":8080",
		HealthProbeBindAddress: ":8081",
		Namespace:              cmp.Or(os.Getenv("POD_NAMESPACE"), "gleaner-system"),
		CertDir:                "/etc/gleaner/certs",
		RotateCerts:            true,
		SchedulerNames:         []string{v1alpha1.SchedulerName},
		GangReleaseAfter:       15 * time.Minute,
	}
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.WebhookBindAddress, "webhook-bind-address", o.WebhookBindAddress, "where to serve the webhooks; 0 is off")
	flags.StringVar(&o.MetricsBindAddress, "metrics-bind-address", o.MetricsBindAddress, "where to serve /metrics; 0 is off")
	flags.StringVar(&o.HealthProbeBindAddress, "health-probe-bind-address", o.HealthProbeBindAddress, "where to serve /healthz and /readyz; 0 is off")
	flags.BoolVar(&o.LeaderElect, "leader-elect", o.LeaderElect, "end boosts and write statuses from one replica only; all serve the webhooks")
	flags.StringVar(&o.Namespace, "namespace", o.Namespace, "the namespace of the lease, the webhook Service and its Secret; POD_NAMESPACE if set")
	flags.StringVar(&o.CertDir, "cert-dir", o.CertDir, "the directory of tls.crt and tls.key; with --rotate-certs, where the Secret is mounted")
	flags.BoolVar(&o.RotateCerts, "rotate-certs", o.RotateCerts, "make and renew the webhooks' certificate in Secret "+installed.WebhookSecret)
	flags.StringSliceVar(&o.SchedulerNames, "scheduler-names", o.SchedulerNames, "the scheduler profiles that a pod opts in by naming; peers' pods get the first")
	flags.StringSliceVar(&o.Compat, "compat", o.Compat, "also convert the pods of these peers: katalyst, koordinator, volcano")
	flags.Var(&o.MaxBoostCPU, "max-boost-cpu", "the most CPU that a startup boost raises a container's request or limit to (default: no cap)")
	flags.DurationVar(&o.GangReleaseAfter, "gang-release-after", o.GangReleaseAfter, "how long a gang may stay below its minMember before its reclaimed members are evicted; 0 is never")
}

// webhooks checks the options that the webhooks decide by.
func (o *Options) webhooks() (*admission.Webhooks, error) {
	dialects, err := dialect.Parse(o.Compat)
	if err != nil {
		return nil, fmt.Errorf("--compat: %w", err)
	}
	if len(o.SchedulerNames) == 0 || slices.Contains(o.SchedulerNames, corev1.DefaultSchedulerName) {
		return nil, fmt.Errorf("--scheduler-names needs a name, and not %s, which would convert every pod", corev1.DefaultSchedulerName)
	}
	for _, name := range o.SchedulerNames {
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
			return nil, fmt.Errorf("--scheduler-names: %q: %s", name, strings.Join(faults, "; "))
		}
	}
	if o.GangReleaseAfter < 0 {
		return nil, errors.New("--gang-release-after must not be negative")
	}
	if o.MaxBoostCPU.Sign() < 0 {
		return nil, errors.New("--max-boost-cpu must not be negative")
	}
	return &admission.Webhooks{SchedulerNames: o.SchedulerNames, Dialects: dialects, MaxBoostCPU: reclaimed.MilliValue(o.MaxBoostCPU.Quantity)}, nil
}

func (o *Options) webhookServer() (webhook.Options, error) {
	if o.WebhookBindAddress == "0" {
		return webhook.Options{Port: -1}, nil
	}
	host, portText, splitErr := net.SplitHostPort(o.WebhookBindAddress)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || port == 0 {
		return webhook.Options{}, fmt.Errorf(`--webhook-bind-address must be like ":9443", or 0, not %q`, o.WebhookBindAddress)
	}
	return webhook.Options{Host: host, Port: int(port), CertDir: o.CertDir}, nil
}
