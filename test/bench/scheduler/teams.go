package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	teamNodes, podsPerNode = 50, 4
	floodPods, teamPods    = 2000, 400
	gangSize               = 16
	meanLife               = 12 * time.Second // pods live from a half to one and a half of this
	measured               = 30 * time.Second
	manyTeams              = 200
)

// turnover plays the kubelets of short pods, and watches who has the room.
type turnover struct {
	mu      sync.Mutex
	running map[string]int // by namespace
	// passedOver counts, for each team or gang that has waited without a start, the flood's pods that started meanwhile.
	passedOver map[string]int
	waited     map[string]time.Duration
	since      map[string]time.Time
}

func (t *turnover) changed(before, after *corev1.Pod) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if after == nil {
		if before.Spec.NodeName != "" {
			t.running[before.Namespace]--
		}
		return false
	}
	waiter := after.Namespace
	if reclaimed.GangName(after) != "" {
		waiter = "gang"
	}
	if t.since[waiter].IsZero() {
		t.since[waiter] = time.Now()
	}
	if after.Spec.NodeName == "" || before != nil && before.Spec.NodeName != "" {
		return false
	}
	if t.running[after.Namespace]++; t.waited[waiter] == 0 {
		t.waited[waiter] = time.Since(t.since[waiter])
	}
	for other := range t.since {
		if t.waited[other] == 0 && waiter == "flood" {
			t.passedOver[other]++
		}
	}
	return true
}

func (b *bench) addTeam(ctx context.Context, name string, weight int) error {
	return client.IgnoreAlreadyExists(b.AddNamespace(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Annotations: map[string]string{v1alpha1.AnnotationShareWeight: fmt.Sprint(weight)},
	}}))
}

func (b *bench) teamPods(team string, count int, gang string) (pods []*corev1.Pod) {
	for range count {
		pod := b.pod("short", reclaimed.Resources{CPU: offerCPU / podsPerNode, Memory: 1 << 30})
		if pod.Namespace = team; gang != "" {
			pod.Labels[podgroup.PodGroupLabel] = gang
		}
		pods = append(pods, pod)
	}
	return pods
}

func (b *bench) watchTurnover(ctx context.Context) (*turnover, error) {
	t := &turnover{running: map[string]int{}, passedOver: map[string]int{}, waited: map[string]time.Duration{}, since: map[string]time.Time{}}
	random := rand.New(rand.NewPCG(1, 0))
	update := func(before, after *corev1.Pod) {
		if t.changed(before, after) {
			time.AfterFunc(meanLife/2+time.Duration(random.Int64N(int64(meanLife))), func() { _ = b.Client.Delete(ctx, after.DeepCopy()) })
		}
	}
	factory := informers.NewSharedInformerFactory(b.Clientset, 0)
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { update(nil, pod.(*corev1.Pod)) },
		UpdateFunc: func(before, after any) { update(before.(*corev1.Pod), after.(*corev1.Pod)) },
		DeleteFunc: func(gone any) {
			if missed, ok := gone.(cache.DeletedFinalStateUnknown); ok {
				gone = missed.Obj
			}
			update(gone.(*corev1.Pod), nil)
		},
	})
	factory.Start(ctx.Done())
	return t, err
}

// shares has one team flood the cluster. Then three more arrive, one of them with a gang.
func (b *bench) shares(ctx context.Context) error {
	teams, weights := []string{"flood", "a", "b", "c"}, []int{1, 1, 1, 2}
	module, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/scheduler-plugins").Output()
	for i, team := range teams {
		err = errors.Join(err, b.addTeam(ctx, team, weights[i]))
	}
	if err := errors.Join(err, b.ApplyFile(ctx, strings.TrimSpace(string(module))+"/config/crd/bases/scheduling.x-k8s.io_podgroups.yaml"), sandbox.Poll(ctx, func() error {
		return b.Client.Create(ctx, &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "gang"}, Spec: podgroup.PodGroupSpec{MinMember: gangSize}})
	})); err != nil {
		return err
	}
	c, err := b.start(ctx, gleaner)
	if err != nil {
		return err
	}
	t, err := b.watchTurnover(ctx)
	if err := errors.Join(err, b.create(ctx, b.teamPods("flood", floodPods, "")...)); err != nil {
		return err
	}
	if err := sandbox.Poll(ctx, func() error {
		if b.statusUpdates.Load()+int64(len(b.bound)) < floodPods {
			return errors.New("the flood has not been tried yet")
		}
		return nil
	}); err != nil {
		return err
	}
	// Interleaved, as three teams would send them.
	newcomers := b.teamPods("b", gangSize, "gang")
	for range teamPods {
		for _, team := range teams[1:] {
			newcomers = append(newcomers, b.teamPods(team, 1, "")...)
		}
	}
	created, profiled, arrival := make(chan error, 1), b.profile(c, "shares"), time.Now()
	go func() { created <- b.create(ctx, newcomers...) }()

	const slots, turnedOver = teamNodes * podsPerNode, meanLife * 3 / 2
	had, used := map[string]float64{}, [2]struct{ sum, samples float64 }{}
	for ; time.Since(arrival) < turnedOver+measured && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		t.mu.Lock()
		phase := min(int(time.Since(arrival)/turnedOver), 1)
		for team, pods := range t.running {
			had[team], used[phase].sum = had[team]+float64(phase*pods), used[phase].sum+float64(pods)/slots
		}
		used[phase].samples++
		t.mu.Unlock()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, team := range teams {
		b.print("shares", gleaner, "%-5s has %.1f%% of the offer, and its weight is due %d%%", team, 100*had[team]/used[1].samples/slots, 20*weights[i])
	}
	for _, waiter := range []string{"a", "b", "c", "gang"} {
		start := "never started"
		if t.waited[waiter] > 0 {
			start = "started after " + t.waited[waiter].Round(time.Millisecond).String()
		}
		b.print("shares", gleaner, "%-5s %s, and %d of the flood's pods went before it", waiter, start, t.passedOver[waiter])
	}
	b.print("shares", gleaner, "%.1f%% of the offer is in use while the teams arrive, and %.1f%% after", 100*used[0].sum/used[0].samples, 100*used[1].sum/used[1].samples)
	return errors.Join(<-created, profiled(), ctx.Err())
}

// manyTeams gives the identical burst from one team, and then dealt out among many.
func (b *bench) manyTeams(ctx context.Context) error {
	var teams []string
	for i := range manyTeams {
		teams = append(teams, fmt.Sprint("team-", i))
	}
	if err := inParallel(ctx, manyTeams, func(ctx context.Context, i int) error { return b.addTeam(ctx, teams[i], 1+i%3) }); err != nil {
		return err
	}
	defer func() { b.teams = []string{namespace} }()
	var results [2]bursts
	for range b.rounds {
		for i, senders := range [][]string{{namespace}, teams} {
			c, err := b.start(ctx, gleaner)
			if err != nil {
				return err
			}
			b.teams = senders
			err = b.burst(ctx, c, fmt.Sprint("teams-", len(senders)), identicalShapes(b.pods), &results[i])
			c.Kill()
			if err := errors.Join(err, b.remove(ctx, "burst")); err != nil {
				return err
			}
		}
	}
	b.print("teams", "1 team", "%s", &results[0])
	b.print("teams", fmt.Sprint(manyTeams, " teams"), "%s", &results[1])
	b.print("teams", "ratio", "%.2f× the CPU time a pod", results[1].cpu()/results[0].cpu())
	return nil
}
