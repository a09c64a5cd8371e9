package accounts

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

type oneHandler struct{ cache.ResourceEventHandler }

func (o *oneHandler) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	o.ResourceEventHandler = handler
	return nil, nil
}

func TestAPodThatWasReplacedDuringAGapInTheWatchIsNoLongerCharged(t *testing.T) {
	pod := func(uid types.UID) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "worker-0", UID: uid}}
	}
	a := &Accounts{pods: map[types.UID]*corev1.Pod{}}
	var informer oneHandler
	if _, err := a.follow(&informer); err != nil {
		t.Fatal(err)
	}
	informer.OnAdd(pod("old"), true)
	informer.OnUpdate(pod("old"), pod("new"))
	if charged := slices.Sorted(maps.Keys(a.pods)); !slices.Equal(charged, []types.UID{"new"}) {
		t.Errorf("the pods charged are %v", charged)
	}
}
