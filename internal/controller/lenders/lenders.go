// Package lenders keeps a recent view of the cluster's lent room on every replica, so that no admission has to sum it up.
package lenders

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/reports"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const refreshEvery = time.Second

// Lenders holds the view.
type Lenders struct {
	nodes, pods client.Reader
	reports     *reports.Reports
	policies    *watched.Objects

	mu   sync.Mutex
	room adoption.Room
}

// Register adds the job to the manager. pods is a cache of the reclaimed pods.
func Register(mgr manager.Manager, pods client.Reader, nodes *reports.Reports, policies *watched.Objects) (*Lenders, error) {
	l := &Lenders{nodes: mgr.GetCache(), pods: pods, reports: nodes, policies: policies}
	return l, mgr.Add(watched.Everywhere(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			room, err := l.read(ctx, time.Now())
			if err != nil {
				room = adoption.Room{}
				mgr.GetLogger().Error(err, "Adopting nothing until the lent room is known")
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			l.room = room
		}, refreshEvery)
		return nil
	}))
}

// read lists only what the policy's rules need.
func (l *Lenders) read(ctx context.Context, now time.Time) (adoption.Room, error) {
	spec, _, policyErr := watched.Policy(ctx, l.policies)
	offers, err := l.reports.Offers(ctx, now)
	if err := errors.Join(policyErr, err); err != nil {
		return adoption.Room{}, err
	}
	var nodes corev1.NodeList
	var pods corev1.PodList
	if len(spec.Adopt) > 0 {
		err = l.nodes.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	}
	if slices.ContainsFunc(spec.Adopt, func(rule v1alpha1.AdoptionRule) bool { return slices.Contains(rule.OwnerKinds, v1alpha1.OwnerNone) }) {
		err = errors.Join(err, l.pods.List(ctx, &pods, client.UnsafeDisableDeepCopy))
	}
	return adoption.NewRoom(now, nodes.Items, offers, pods.Items), err
}

// Room returns the latest view.
func (l *Lenders) Room() adoption.Room {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.room
}

// Take counts a pod that the view does not have yet.
func (l *Lenders) Take(size reclaimed.Resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.room.Spare = l.room.Spare.Sub(size)
}
