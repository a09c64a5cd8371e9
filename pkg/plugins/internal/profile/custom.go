package profile

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
)

// Custom is a custom resource whose content is still to be decoded. The API server stores some that Go cannot
// decode, and one of those would fail the whole of a typed list or watch.
type Custom struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
	Status            json.RawMessage `json:"status"`
}

// DeepCopyObject implements runtime.Object. Nothing changes a Custom, so the copy is shallow.
func (c *Custom) DeepCopyObject() runtime.Object { return new(*c) }

type customList struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []Custom `json:"items"`
}

func (l *customList) DeepCopyObject() runtime.Object { return new(*l) }

// CustomSource lists and watches one kind, as Customs.
func CustomSource(handle fwk.Handle, kind schema.GroupVersionKind, resource string) (*cache.ListWatch, error) {
	version, scheme := kind.GroupVersion(), runtime.NewScheme()
	scheme.AddKnownTypeWithName(kind, &Custom{})
	scheme.AddKnownTypeWithName(version.WithKind(kind.Kind+"List"), &customList{})
	metav1.AddToGroupVersion(scheme, version)
	config := rest.CopyConfig(handle.KubeConfig())
	config.APIPath, config.GroupVersion = "/apis", &version
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return watchCustoms(ctx, client.Get().Resource(resource), options)
	}
	return source, err
}

// CustomInformer keeps what decode makes of each of the source's objects. All plugins of all profiles share the watch,
// and the scheduler is not Ready, and places nothing, until it has listed them.
func CustomInformer[T runtime.Object](handle fwk.Handle, source cache.ListerWatcher, decode func(*Custom) T) cache.SharedIndexInformer {
	var kept T // the factory tells its informers apart by this type
	return handle.SharedInformerFactory().InformerFor(kept, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		informer := cache.NewSharedIndexInformer(source, &Custom{}, 0, nil)
		utilruntime.Must(informer.SetTransform(func(object any) (any, error) { // fails only on an informer that has started
			if stored, ok := object.(*Custom); ok {
				return decode(stored), nil
			}
			return object, nil
		}))
		return informer
	})
}
