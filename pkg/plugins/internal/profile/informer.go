package profile

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/stored"
)

// CustomInformer keeps what decode makes of each of the source's objects. All plugins of all profiles share the watch,
// and the scheduler is not Ready, and places nothing, until it has listed them.
func CustomInformer[T runtime.Object](handle fwk.Handle, source cache.ListerWatcher, decode func(*stored.Object) T) cache.SharedIndexInformer {
	var kept T // the factory tells its informers apart by this type
	return handle.SharedInformerFactory().InformerFor(kept, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return stored.Informer(source, decode)
	})
}
