// The scheduler is kube-scheduler with Gleaner's plugins.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gleaner.dev/gleaner/internal/scheduler"
	"gleaner.dev/gleaner/pkg/plugins/fairshare"
	"gleaner.dev/gleaner/pkg/plugins/gang"
	"gleaner.dev/gleaner/pkg/plugins/headroom"
	"gleaner.dev/gleaner/pkg/plugins/preemption"
)

func main() {
	os.Exit(cli.Run(scheduler.NewCommand(runtime.Registry{
		fairshare.Name:  fairshare.New,
		gang.Name:       gang.New,
		headroom.Name:   headroom.New,
		preemption.Name: preemption.New,
	})))
}
