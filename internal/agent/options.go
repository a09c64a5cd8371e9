package agent

import (
	"os"

	"github.com/spf13/pflag"

	"gleaner.dev/gleaner/internal/agent/cgroup"
)

// Options are the agent's flags.
type Options struct {
	NodeName      string
	NodeIP        string
	Cgroups       cgroup.Options
	StateDir      string
	NRISocket     string
	SystemdSocket string
	NetworkPID    int

	MetricsAddress string
	ProbeAddress   string
}

// AddFlags binds the options, and sets their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.NodeName, "node-name", "", "the Node that this agent runs on")
	flags.StringVar(&o.NodeIP, "node-ip", os.Getenv("NODE_IP"), "the node's own address, at which to ask its kubelet for its eviction thresholds; the default is $NODE_IP, and empty infers them")
	flags.StringVar(&o.Cgroups.Root, "cgroup-root", "/sys/fs/cgroup", "where the node's cgroups are mounted")
	flags.StringVar(&o.Cgroups.KubeletRoot, "kubelet-cgroup-root", "", "the kubelet's cgroupRoot, if it is neither / nor /kubelet")
	flags.StringVar(&o.Cgroups.ProcRoot, "proc-root", "/proc", "where to read the node's meminfo, and its processes")
	flags.StringVar(&o.StateDir, "state-dir", "/var/lib/gleaner", "where to keep the undo file, the usage history and the last good policy")
	flags.StringVar(&o.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the container runtime's NRI socket; empty turns Pool mode off")
	flags.StringVar(&o.SystemdSocket, "systemd-socket", "/run/systemd/private", "systemd's socket, used under the systemd cgroup driver; empty writes files only")
	flags.IntVar(&o.NetworkPID, "network-pid", 0, "a process in the node's network namespace; 0 is the agent itself")
	flags.StringVar(&o.MetricsAddress, "metrics-bind-address", ":8080", "where to serve /metrics; 0 is off")
	flags.StringVar(&o.ProbeAddress, "health-probe-bind-address", ":8081", "where to serve /healthz and /readyz; 0 is off")
}
