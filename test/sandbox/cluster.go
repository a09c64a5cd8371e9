// Package sandbox runs a throwaway Kubernetes control plane on loopback for the demo, tests and benchmarks:
// an embedded etcd, a real kube-apiserver, and Gleaner's own binaries under their shipped ServiceAccounts.
// Nothing that ships links it.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	schedulingv1alpha1 "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// APIServerVariable names the environment variable that holds the path of a kube-apiserver to run
// in place of the one built from this module's dependencies.
const APIServerVariable = "GLEANER_KUBE_APISERVER"

// Options adjust a cluster. The zero value gives one with Gleaner's manifests installed.
type Options struct {
	// Bare installs no manifests.
	Bare bool
	// SANs are further names and addresses for the API server's certificate.
	SANs []string
	// APIServerArgs follow the sandbox's own, and so override them.
	APIServerArgs []string
}

// Cluster is a running control plane. It has no kubelets and no controller manager.
type Cluster struct {
	// Dir holds everything that the cluster writes, logs included. Close removes it.
	Dir  string
	etcd *embed.Etcd
	// Config, Kubeconfig, Client and Clientset act as an administrator, with no rate limit.
	Config     *rest.Config
	Kubeconfig string
	Client     client.WithWatch
	Clientset  kubernetes.Interface
	// APIServer comes back on the same etcd and port when it is killed and started again.
	APIServer *Process
	// These are what a controller manager needs to sign certificates and tokens.
	CAFile, CAKeyFile, ServiceAccountKeyFile string

	authority *authority
	lifetime  context.Context // ends at Close
	end       context.CancelFunc
	routes    sync.Map // see Route

	mu        sync.Mutex
	processes []*Process
	closers   []func()
}

// Start brings up a cluster. The context bounds only the start: the cluster runs until Close.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	log.SetLogger(logr.Discard()) // or controller-runtime's client prints a stack trace to ask for one
	dir, err := os.MkdirTemp("", "gleaner-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	c.lifetime, c.end = context.WithCancel(context.Background())
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options Options) error {
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	if err := c.writeCredentials(options.SANs); err != nil {
		return fmt.Errorf("writing credentials: %w", err)
	}
	if err := c.connect(address); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	if err := c.startNetwork(); err != nil {
		return fmt.Errorf("starting the service network: %w", err)
	}
	if err := c.startAPIServer(ctx, address, options.APIServerArgs); err != nil {
		return err
	}
	c.runServiceAccountController()
	if options.Bare {
		return nil
	}
	return c.install(ctx)
}

// Close ends every process of the cluster and removes its files. It fails if one of them has reported a data race.
func (c *Cluster) Close() error {
	c.end()
	var races error
	for _, process := range slices.Backward(c.Processes()) {
		process.Kill()
		races = errors.Join(races, process.races())
	}
	for _, closer := range slices.Backward(c.closers) {
		closer()
	}
	c.closers = nil
	return errors.Join(races, os.RemoveAll(c.Dir))
}

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) connect(address string) (err error) {
	c.Config = &rest.Config{
		Host:            "https://" + address,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.authority.certPEM},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	if c.Config, err = c.UserConfig("admin", "system:masters"); err != nil {
		return err
	}
	if c.Kubeconfig, err = c.WriteKubeconfig(c.Config); err != nil {
		return err
	}
	if c.Clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	kinds := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, apiextensionsv1.AddToScheme, v1alpha1.AddToScheme, schedulingv1alpha1.AddToScheme)
	if err := builder.AddToScheme(kinds); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: kinds})
	return err
}

// etcdURL is a socket in the cluster's private directory, because etcd asks for no credentials.
func (c *Cluster) etcdURL() *url.URL { return &url.URL{Scheme: "unix", Path: c.file("etcd.sock")} }

func (c *Cluster) startEtcd(ctx context.Context) error {
	config := embed.NewConfig()
	config.Dir = c.file("etcd")
	config.ListenClientUrls = []url.URL{*c.etcdURL()}
	config.ListenPeerUrls = nil
	config.UnsafeNoFsync = true
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	c.closers, c.etcd = append(c.closers, etcd.Close), etcd
	select {
	case <-etcd.Server.ReadyNotify():
		return nil
	case err := <-etcd.Err():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cluster) startAPIServer(ctx context.Context, address string, extraArgs []string) (err error) {
	binary := os.Getenv(APIServerVariable)
	if binary == "" {
		if binary, err = Build(ctx, APIServerPackage); err != nil {
			return err
		}
	}
	c.APIServer = c.NewProcess("kube-apiserver", binary, slices.Concat(c.servingArgs(address), []string{
		"--etcd-servers=" + c.etcdURL().String(),
		"--client-ca-file=" + c.CAFile,
		"--requestheader-client-ca-file=" + c.CAFile, // components that delegate authentication look this up
		"--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User",
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
		"--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.ServiceAccountKeyFile,
		"--service-account-signing-key-file=" + c.ServiceAccountKeyFile,
		"--service-cluster-ip-range=10.96.0.0/16",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", // an endpoint may not be a loopback address
		"--egress-selector-config-file=" + c.file(egressFile),
		"--enable-priority-and-fairness=false",
	}, extraArgs)...)
	c.APIServer.Env = []string{"GOGC=400"} // start-up is mostly garbage collection otherwise
	c.APIServer.ReadyURL = c.Config.Host + "/readyz"
	c.APIServer.MetricsURL = c.Config.Host + "/metrics"
	return c.APIServer.Start(ctx)
}

// servingArgs make one of Kubernetes' own servers listen on the address with the cluster's certificate.
func (c *Cluster) servingArgs(address string) []string {
	host, port, _ := net.SplitHostPort(address)
	return []string{
		"--bind-address=" + host,
		"--secure-port=" + port,
		"--tls-cert-file=" + c.file(servingCertFile),
		"--tls-private-key-file=" + c.file(servingKeyFile),
	}
}
