package stored

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// absentPollInterval is how often a watch asks for a resource that the API server does not serve.
const absentPollInterval = 3 * time.Second

// Source lists and watches one kind, as Objects, in all namespaces. It does not contact the API server until it is used.
func Source(config *rest.Config, kind schema.GroupVersionKind, resource string) (*cache.ListWatch, error) {
	version := kind.GroupVersion()
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(kind, &Object{})
	scheme.AddKnownTypeWithName(version.WithKind(kind.Kind+"List"), &objectList{})
	metav1.AddToGroupVersion(scheme, version)

	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.GroupVersion = &version
	config.ContentType = runtime.ContentTypeJSON
	config.AcceptContentTypes = runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return watchObjects(ctx, client.Get().Resource(resource), options)
	}
	return source, nil
}

// Named narrows a source to one object. The namespace is empty for a kind that has none.
func Named(source *cache.ListWatch, namespace, name string) *cache.ListWatch {
	selector := fields.Set{metav1.ObjectNameField: name}
	if namespace != "" {
		selector["metadata.namespace"] = namespace
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector.AsSelector().String()
			return source.ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector.AsSelector().String()
			return source.WatchWithContext(ctx, options)
		},
	}
}

// Optional reads a resource that the API server does not serve as one without objects, until it is served.
// name is for the log.
func Optional(source *cache.ListWatch, name string) cache.ListerWatcher {
	return listFirst{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			if apierrors.IsNotFound(err) {
				klog.FromContext(ctx).Info("This resource is not read until the API server serves it", "resource", name)
				return &metav1.List{}, nil
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (events watch.Interface, err error) {
			err = wait.PollUntilContextCancel(ctx, absentPollInterval, true, func(ctx context.Context) (bool, error) {
				var err error
				events, err = source.WatchWithContext(ctx, options)
				if apierrors.IsNotFound(err) {
					return false, nil
				}
				return true, err
			})
			return events, err
		},
	}}
}

// listFirst makes an informer begin with a list, which returns at once without the CRD.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }
