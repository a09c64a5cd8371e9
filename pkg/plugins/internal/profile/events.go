package profile

import (
	"cmp"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/watches"
)

func (s *State) watch() error {
	core := s.Framework.SharedInformerFactory().Core().V1()
	// A rehearsal reads these. The factory starts only the informers that have been asked for.
	core.PersistentVolumeClaims().Informer()
	s.Framework.SharedInformerFactory().Policy().V1().PodDisruptionBudgets().Informer()
	return cmp.Or(
		s.follow(stored.OnChange(s.shared, s.reportChanged)),
		s.follow(stored.OnChange(core.Nodes().Informer(), s.nodeChanged)),
		s.follow(stored.OnChange(core.Pods().Informer(), s.podChanged)),
		s.follow(stored.OnChange(core.Namespaces().Informer(), s.namespaceChanged)),
		s.follow(stored.OnChange(core.ResourceQuotas().Informer(), s.quotaChanged)),
	)
}

func (s *State) follow(handler cache.ResourceEventHandlerRegistration, err error) error {
	if err == nil {
		s.synced = append(s.synced, handler.HasSynced)
	}
	return err
}

// WatchGangs has the line place the pods of a PodGroup together.
func (s *State) WatchGangs() error {
	groups, err := watches.OpenGroups(s.Framework)
	if err != nil {
		return err
	}
	s.groups = &groups
	changed := func(group *placement.Group) {
		key := group.Namespace + "/" + group.Name
		s.change(func(line *placement.Line, _ time.Time) { line.SetGroup(key, groups.Get(key)) })
	}
	return cmp.Or(
		s.follow(stored.OnChange(groups.Groups, func(before, after *watches.Group, _ bool) { changed(&cmp.Or(after, before).Group) })),
		s.follow(stored.OnChange(groups.Natives, func(before, after *watches.Native, _ bool) { changed(&cmp.Or(after, before).Group) })),
	)
}

func (s *State) reportChanged(before, after *watches.Report, initial bool) {
	var report placement.Report
	if after != nil {
		if before != nil && after.Repeats(before.WatchedReport) {
			return
		}
		report = after.SeenAt(time.Now(), initial)
	}
	s.change(func(line *placement.Line, now time.Time) {
		if line.SetReport(cmp.Or(after, before).Name, report, now) {
			s.wakeOutside()
		}
	})
}

func (s *State) nodeChanged(before, after *corev1.Node, _ bool) {
	s.change(func(line *placement.Line, _ time.Time) {
		if after == nil {
			line.RemoveNode(before.Name)
		} else if line.SetNode(after) {
			s.wakeOutside()
		}
	})
}

func (s *State) podChanged(before, after *corev1.Pod, _ bool) {
	uid := cmp.Or(after, before).UID
	if after == nil || after.Spec.NodeName != "" {
		s.gate.end(uid)
	}
	latest := s.read(cmp.Or(after, before))
	s.change(func(line *placement.Line, now time.Time) {
		if after == nil || after.Spec.NodeName != "" {
			delete(s.outside, uid)
		}
		if after != nil {
			line.SetPod(latest, now)
			return
		}
		if reclaimed.Disrupted(before) && before.Spec.NodeName != "" {
			latest.Leaving = true // its gang is due a seat, though it was never seen terminating
			line.SetPod(latest, now)
		}
		line.RemovePod(uid, now)
		s.wakeOutside()
	})
}

func (s *State) read(pod *corev1.Pod) placement.Pod {
	read := placement.PodOf(pod, s.InLine(pod))
	if s.groups == nil || read.Node == "" && leftToUpstream(pod) {
		read.Gang = ""
	}
	return read
}

// wakeOutside needs mu.
func (s *State) wakeOutside() {
	if len(s.outside) == 0 {
		return
	}
	pods := map[string]*corev1.Pod{}
	for pod := range maps.Values(s.outside) {
		pods[string(pod.UID)] = pod
	}
	clear(s.outside)
	s.Framework.Activate(klog.Background(), pods)
}

func (s *State) namespaceChanged(before, after *corev1.Namespace, _ bool) {
	const team, weight = v1alpha1.LabelTeam, v1alpha1.AnnotationShareWeight
	if before != nil && after != nil && before.Labels[team] == after.Labels[team] &&
		before.Annotations[weight] == after.Annotations[weight] && len(before.Annotations) == len(after.Annotations) {
		return
	}
	s.change(func(*placement.Line, time.Time) { s.teamsStale = true })
	if after == nil {
		return
	}
	if _, err := placement.Weight(after); err != nil {
		s.Framework.EventRecorder().Eventf(after, nil, corev1.EventTypeWarning, "InvalidShareWeight", "ReadShareWeight", "%s", err.Error())
	}
}

// regroup needs mu.
func (s *State) regroup() {
	all, _ := s.Framework.SharedInformerFactory().Core().V1().Namespaces().Lister().List(labels.Everything()) // a cache never fails
	s.line.SetTeams(placement.TeamsOf(all))
	s.teamsStale = false
}
