// Package fairshare is the FairShare scheduler plugin. Teams always get room by their shares, so it only carries the
// args by which a team may take its share back.
package fairshare

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "FairShare"

type plugin struct{}

// New builds the plugin from config.FairShareArgs. Pass it to app.WithPlugin.
func New(ctx context.Context, configured runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	var args config.FairShareArgs
	if err := profile.DecodeArgs(configured, &args); err != nil {
		return nil, err
	}
	if errs := args.Validate(); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	state, err := profile.Of(ctx, handle)
	if err != nil {
		return nil, err
	}
	state.Config().TakeBackAfter = args.TakeBackAfter.Duration
	return plugin{}, nil
}

func (plugin) Name() string { return Name }
