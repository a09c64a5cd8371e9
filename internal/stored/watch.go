package stored

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// watchObjects decodes each event once. client-go's own watch does so five times, which is most of what a node's report costs.
func watchObjects(ctx context.Context, request *rest.Request, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	body, err := request.VersionedParams(&options, metav1.ParameterCodec).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(klog.FromContext(ctx), objectEvents{body, json.NewDecoder(body)}, reporter), nil
}

type objectEvents struct {
	body    io.Closer
	decoder *json.Decoder
}

func (e objectEvents) Close() { e.body.Close() }

func (e objectEvents) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object struct {
			Object
			// An error's object is a Status.
			Message string                `json:"message"`
			Reason  metav1.StatusReason   `json:"reason"`
			Details *metav1.StatusDetails `json:"details"`
			Code    int32                 `json:"code"`
		} `json:"object"`
	}
	err, object := e.decoder.Decode(&event), &event.Object
	if event.Type == watch.Error {
		return event.Type, &metav1.Status{Status: metav1.StatusFailure, Message: object.Message, Reason: object.Reason, Details: object.Details, Code: object.Code}, err
	}
	return event.Type, &object.Object, err
}
