package stored

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// Informer keeps what decode makes of each of the source's objects. That must keep the object's namespace, name and
// resourceVersion, and its UID if OnChange is to tell a replacement from an update.
func Informer[T runtime.Object](source cache.ListerWatcher, decode func(*Object) T) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(source, &Object{}, 0, cache.Indexers{})
	utilruntime.Must(informer.SetTransform(func(object any) (any, error) { // fails only on an informer that has started
		if raw, ok := object.(*Object); ok {
			return decode(raw), nil
		}
		return object, nil
	}))
	return informer
}

// Undecoded is the decode of an Informer whose objects are decoded when they are used. It drops what is large and never read.
func Undecoded(object *Object) *Object {
	object.ManagedFields = nil
	return object
}

// Notifier is an informer, of client-go or of controller-runtime.
type Notifier interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
}

// OnChange calls changed for each event of any informer. before is nil for a new object, and after for a deleted one.
// initial is true for those of the first list. After a gap in the watch, an informer reports an object that was replaced
// under the same name as an update. OnChange reports it as a deletion and then an addition.
func OnChange[T any](informer Notifier, changed func(before, after *T, initial bool)) (cache.ResourceEventHandlerRegistration, error) {
	return informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) { changed(nil, object.(*T), initial) },
		UpdateFunc: func(before, after any) {
			if replaced(before, after) {
				changed(before.(*T), nil, false)
				changed(nil, after.(*T), false)
				return
			}
			changed(before.(*T), after.(*T), false)
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if before, ok := object.(*T); ok {
				changed(before, nil, false)
			}
		},
	})
}

func replaced(before, after any) bool {
	old, hasMetadata := before.(metav1.Object)
	return hasMetadata && old.GetUID() != after.(metav1.Object).GetUID()
}
