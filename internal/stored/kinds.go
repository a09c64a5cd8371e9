package stored

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PolicyKind is the kind of a ReclaimPolicy, whose spec policy.StoredSpec decodes.
func PolicyKind() schema.GroupVersionKind { return v1alpha1.GroupVersion.WithKind("ReclaimPolicy") }

// ReportKind is the kind of a NodeHeadroom.
func ReportKind() schema.GroupVersionKind { return v1alpha1.GroupVersion.WithKind("NodeHeadroom") }

// PodGroupKind is the kind of scheduler-plugins' PodGroup.
func PodGroupKind() schema.GroupVersionKind { return podgroup.SchemeGroupVersion.WithKind("PodGroup") }

// Report decodes a NodeHeadroom. It returns nil with its error.
func Report(object *Object) (*v1alpha1.NodeHeadroom, error) {
	report := &v1alpha1.NodeHeadroom{ObjectMeta: object.ObjectMeta}
	if err := reclaimed.DecodeJSON(object.Status, &report.Status); err != nil {
		return nil, err
	}
	return report, nil
}

// PodGroup decodes the whole of a PodGroup. It returns nil with its error.
func PodGroup(object *Object) (*podgroup.PodGroup, error) {
	group := &podgroup.PodGroup{ObjectMeta: object.ObjectMeta}
	if err := cmp.Or(reclaimed.DecodeJSON(object.Spec, &group.Spec), reclaimed.DecodeJSON(object.Status, &group.Status)); err != nil {
		return nil, err
	}
	return group, nil
}

// PodGroupCounts decodes a PodGroup without minResources and scheduleStartTime, the fields whose schema admits values
// that Go refuses. It returns nil with its error.
func PodGroupCounts(object *Object) (*podgroup.PodGroup, error) {
	// An outer field takes the place of an embedded one of the same name.
	var spec struct {
		podgroup.PodGroupSpec
		MinResources json.RawMessage `json:"minResources"`
	}
	var status struct {
		podgroup.PodGroupStatus
		ScheduleStartTime json.RawMessage `json:"scheduleStartTime"`
	}
	if err := cmp.Or(reclaimed.DecodeJSON(object.Spec, &spec), reclaimed.DecodeJSON(object.Status, &status)); err != nil {
		return nil, err
	}
	return &podgroup.PodGroup{ObjectMeta: object.ObjectMeta, Spec: spec.PodGroupSpec, Status: status.PodGroupStatus}, nil
}
