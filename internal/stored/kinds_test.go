package stored

import "testing"

func TestAPodGroupsCountsSurviveItsOtherFields(t *testing.T) {
	object := &Object{
		Spec:   []byte(`{"minMember":3,"minResources":{"cpu":"1e-999999999"}}`),
		Status: []byte(`{"succeeded":2,"scheduleStartTime":"2026-01-01t00:00:00z"}`),
	}
	if _, err := PodGroup(object); err == nil {
		t.Error("the whole group was decoded")
	}
	if group, err := PodGroupCounts(object); err != nil || group.Spec.MinMember != 3 || group.Status.Succeeded != 2 {
		t.Errorf("got %+v, %v", group, err)
	}
}
