package stored

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

func TestAWatchYieldsObjectsAndThenItsError(t *testing.T) {
	events := objectEvents{decoder: json.NewDecoder(strings.NewReader(`
		{"type": "MODIFIED", "object": {"kind": "NodeHeadroom", "metadata": {"name": "a", "resourceVersion": "7"}, "status": {"offered":1}}}
		{"type": "ERROR", "object": {"kind": "Status", "metadata": {}, "status": "Failure", "message": "too old", "reason": "Expired", "code": 410}}`))}
	kind, object, err := events.Decode()
	if got, ok := object.(*Object); err != nil || kind != watch.Modified || !ok || got.ResourceVersion != "7" || string(got.Status) != `{"offered":1}` {
		t.Errorf("got %s, %+v, %v", kind, object, err)
	}
	// This is how an informer learns that it must list again.
	if kind, object, err = events.Decode(); err != nil || kind != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(object)) {
		t.Errorf("got %s, %+v, %v", kind, object, err)
	}
	if _, _, err = events.Decode(); !errors.Is(err, io.EOF) {
		t.Errorf("the end is %v", err)
	}
}
