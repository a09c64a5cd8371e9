package kube

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

// gangWatches follows the PodGroups of this node's reclaimed pods, and no others.
// It reads only those of scheduler-plugins, so the agent knows of no spare members in a native gang or a peer's.
type gangWatches struct {
	api     *Clients
	cluster *Cluster
	members map[string]*gangWatch
}

type gangWatch struct {
	pods map[types.UID]bool
	stop context.CancelFunc
}

func (g *gangWatches) update(ctx context.Context, object *corev1.Pod, present bool) {
	mine := ""
	if present && reclaimed.Is(object) && !reclaimed.Finished(object) {
		mine = reclaimed.Describe(object).Gang
	}
	for gang, watch := range g.members {
		if delete(watch.pods, object.UID); gang != mine && len(watch.pods) == 0 {
			watch.stop()
			delete(g.members, gang)
			g.cluster.edit(func() { delete(g.cluster.spareMembers, gang) })
		}
	}
	if mine == "" {
		return
	}
	if g.members[mine] == nil {
		ctx, stop := context.WithCancel(ctx)
		g.members[mine] = &gangWatch{pods: map[types.UID]bool{}, stop: stop}
		namespace, name, _ := strings.Cut(mine, "/")
		followNamed(ctx, g.api.podGroupSource, namespace, name, func(object *stored.Object) {
			group := readable(object, stored.PodGroup)
			g.cluster.edit(func() {
				if delete(g.cluster.spareMembers, mine); group != nil && ctx.Err() == nil {
					g.cluster.spareMembers[mine] = reclaimed.Spare(group)
				}
			})
		})
	}
	g.members[mine].pods[object.UID] = true
}
