package stored

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

type oneHandler struct{ cache.ResourceEventHandler }

func (o *oneHandler) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	o.ResourceEventHandler = handler
	return nil, nil
}

func TestAReplacedObjectIsDeletedAndThenAdded(t *testing.T) {
	object := func(uid types.UID) *Object { return &Object{ObjectMeta: metav1.ObjectMeta{Name: "same", UID: uid}} }
	none := object("none")
	var informer oneHandler
	var got []string
	if _, err := OnChange(&informer, func(before, after *Object, initial bool) {
		got = append(got, fmt.Sprintf("%s %s %t", cmp.Or(before, none).UID, cmp.Or(after, none).UID, initial))
	}); err != nil {
		t.Fatal(err)
	}
	informer.OnAdd(object("a"), true)
	informer.OnUpdate(object("a"), object("a"))
	informer.OnUpdate(object("a"), object("b"))
	informer.OnDelete(cache.DeletedFinalStateUnknown{Obj: object("b")})
	if want := []string{"none a true", "a a false", "a none false", "none b false", "b none false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAResourceThatIsNotServedIsAbsent(t *testing.T) {
	resource := schema.GroupResource{Resource: "podgroups"}
	for answer, absent := range map[error]bool{
		apierrors.NewNotFound(resource, ""):                                   true,
		apierrors.NewForbidden(resource, "", errors.New("no rule allows it")): false,
	} {
		source := &cache.ListWatch{ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return nil, answer }}
		_, err := cache.ToListerWatcherWithContext(Optional(source, "podgroups")).ListWithContext(t.Context(), metav1.ListOptions{})
		if (err == nil) != absent {
			t.Errorf("%q gives %v", answer, err)
		}
	}
}
