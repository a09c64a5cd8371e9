package webhookmatch

import (
	"testing"

	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"gleaner.dev/gleaner/test/sandbox"
)

func TestOnlyASchedulerThatTheShippedEntryMissesGetsOneOfItsOwn(t *testing.T) {
	objects, err := sandbox.Shipped(func(object *unstructured.Unstructured) bool {
		return object.GetKind() == "MutatingWebhookConfiguration"
	})
	if err != nil {
		t.Fatal(err)
	}
	var shipped registration.MutatingWebhookConfiguration
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &shipped); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]int{"gleaner": 0, "gleaner-packed": 1, "online": 1} {
		if added := len(withFlagsWebhook(shipped.Webhooks, []string{name}, nil)) - len(shipped.Webhooks); added != want {
			t.Errorf("%s got %d entries, want %d", name, added, want)
		}
	}
	if !sends([]registration.MatchCondition{{Expression: `object.spec.schedulerName.startsWith('gleaner')`}}, "gleaner-packed") ||
		sends([]registration.MatchCondition{{Expression: `object.spec.schedulerName != "gleaner"`}}, "gleaner") {
		t.Error("a condition was judged by its text")
	}
}
