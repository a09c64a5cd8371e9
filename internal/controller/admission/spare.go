package admission

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
)

const (
	// spareTimeout leaves the webhook time to answer within its own.
	spareTimeout = 3 * time.Second
	lockRetry    = 25 * time.Millisecond
	// A lock that is this old is of a replica that has died.
	lockAbandoned = 10 * time.Second
	labelGangLock = "gleaner.dev/gang-lock"
)

// spares hands out each of a gang's spare members once, whichever replica is asked. It never reads through a cache.
type spares struct {
	live      client.Reader
	writer    client.Writer
	namespace string // Gleaner's own, which holds the locks
}

// take returns nil if the pod's gang can lose it. Any other answer sends the agent on to its next victim,
// or back to this one without the condition, so no fault here keeps a node from getting its memory back.
func (s spares) take(ctx context.Context, pod *corev1.Pod) error {
	message := "the pod's gang has no member to spare"
	taken, err := s.tryTake(ctx, pod)
	if err != nil {
		message = "cannot tell whether the pod's gang has a member to spare: " + err.Error()
	} else if taken {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: message,
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: reclaimed.CauseNoSpareMember}}},
	}}
}

func (s spares) tryTake(ctx context.Context, pod *corev1.Pod) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, spareTimeout)
	defer cancel()
	gang := client.ObjectKey{Namespace: pod.Namespace, Name: reclaimed.GangName(pod)}
	group, err := s.readGroup(ctx, gang)
	if group == nil {
		return false, err
	}
	lock, err := s.lock(ctx, gang)
	if err != nil {
		return false, err
	}
	defer s.unlock(ctx, lock)

	var list corev1.PodList
	if err := s.live.List(ctx, &list, client.InNamespace(gang.Namespace), client.MatchingLabels{podgroup.PodGroupLabel: gang.Name}); err != nil {
		return false, err
	}
	members := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		members[i] = &list.Items[i]
	}
	now := time.Now()
	if !reclaimed.CanSpare(group, members, pod, now) {
		return false, nil
	}
	// The pod is not terminating until the webhook has answered, so the next one to ask must be told in this way.
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, reclaimed.AnnotationSparedAt, now.UTC().Format(time.RFC3339))
	err = s.writer.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch))
	return err == nil, err
}

// readGroup returns nil if there is no such PodGroup. It lists, since the controller's role has no get.
func (s spares) readGroup(ctx context.Context, gang client.ObjectKey) (*podgroup.PodGroup, error) {
	found, err := live.List(ctx, s.live, stored.PodGroupKind(), client.InNamespace(gang.Namespace), client.MatchingFields{metav1.ObjectNameField: gang.Name})
	if len(found) == 0 {
		return nil, err
	}
	return stored.PodGroupCounts(found[0])
}

// lock waits its turn to create the gang's Lease.
func (s spares) lock(ctx context.Context, gang client.ObjectKey) (*coordinationv1.Lease, error) {
	// A namespace and a name together can be too long for a name.
	id := uuid.NewSHA1(uuid.NameSpaceOID, []byte(gang.String())).String()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.namespace, Name: "gleaner-gang-" + id, Labels: map[string]string{labelGangLock: "true"},
	}}
	return lease, wait.PollUntilContextCancel(ctx, lockRetry, true, func(ctx context.Context) (bool, error) {
		if err := s.writer.Create(ctx, lease); !apierrors.IsAlreadyExists(err) {
			return true, err
		}
		return false, s.removeAbandoned(ctx)
	})
}

func (s spares) removeAbandoned(ctx context.Context) error {
	var locks coordinationv1.LeaseList
	err := s.live.List(ctx, &locks, client.InNamespace(s.namespace), client.HasLabels{labelGangLock})
	for i := range locks.Items {
		if time.Since(locks.Items[i].CreationTimestamp.Time) > lockAbandoned {
			s.unlock(ctx, &locks.Items[i])
		}
	}
	return err
}

func (s spares) unlock(ctx context.Context, lease *coordinationv1.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	err := s.writer.Delete(ctx, lease, client.Preconditions{UID: &lease.UID})
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		log.FromContext(ctx).Error(err, "Cannot release a gang's lock", "lease", lease.Name)
	}
}
