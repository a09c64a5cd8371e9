// Package plugins holds what a scheduler build needs beside the plugins in its subpackages.
package plugins

import (
	"context"

	"k8s.io/kubernetes/pkg/scheduler"

	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

// QuietenQueue keeps a long backlog from slowing the pods that fit, and a reclaimed pod from being marked Unschedulable.
// Call it between app.Setup and app.Run.
func QuietenQueue(_ context.Context, sched *scheduler.Scheduler) error {
	return profile.Wrap(sched)
}
