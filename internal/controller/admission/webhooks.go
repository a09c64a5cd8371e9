package admission

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"gleaner.dev/gleaner/internal/controller/lenders"
	"gleaner.dev/gleaner/internal/controller/sizes"
	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/dialect"
)

// Webhooks holds what the webhooks decide by.
type Webhooks struct {
	// Cache may lag. Live asks the API server.
	Cache, Live client.Reader
	Policies    *watched.Objects
	// SchedulerNames are the profiles that a pod opts in by naming. Peers' pods get the first.
	SchedulerNames []string
	Dialects       dialect.Dialects
	// MaxBoostCPU is in millicores, and zero is no cap.
	MaxBoostCPU int64
	// CanResize says whether the API server has pods/resize.
	CanResize bool
	Tickets   ticket.Office
	Events    events.EventRecorder
	// EarlierScheduler reports whether a scheduler may be running that knows only pods which request lent resources by name.
	EarlierScheduler func() bool

	Sizes   *sizes.Sizes
	Lenders *lenders.Lenders

	told, owners *cache.LRUExpireCache
}

// Register serves each webhook at the path that the manifests name, and counts its answers.
func (w *Webhooks) Register(server webhook.Server, metrics prometheus.Registerer) error {
	w.told, w.owners = cache.NewLRUExpireCache(rememberedOwners), cache.NewLRUExpireCache(rememberedOwners)
	answers := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gleaner_controller_admissions_total",
		Help: "Admission requests, by webhook and result: allowed, changed, refused or error.",
	}, []string{"webhook", "result"})
	for name, handle := range map[string]admission.HandlerFunc{
		"convert-pod":         onNew(w.passingOn("AdmitPod", w.convertPod)),
		"adopt-pod":           onNew(neverRefusing(w.passingOn("AdoptPod", w.adoptPod))),
		"adopt-job":           onNew(neverRefusing(w.adoptJob)),
		"boost-pod":           onNew(w.passingOn("BoostPod", w.boostPod)),
		"convert-job":         onNew(w.keepRetries),
		"validate-pod":        w.validatePodOrEphemeral,
		"validate-eviction":   w.confineEviction,
		"validate-job":        warnOfDeadline,
		"validate-workload":   w.warnOfWorkload,
		"validate-autoscaler": w.warnOfAutoscaler,
		"validate-policy":     w.validatePolicy,
	} {
		for _, result := range []string{"allowed", "changed", "refused", "error"} {
			answers.WithLabelValues(name, result)
		}
		counted := func(ctx context.Context, request admission.Request) admission.Response {
			response := handle(ctx, request)
			answers.WithLabelValues(name, resultOf(response)).Inc()
			return response
		}
		server.Register("/"+name, &admission.Webhook{Handler: admission.HandlerFunc(counted)})
	}
	return metrics.Register(answers)
}

func (w *Webhooks) validatePodOrEphemeral(ctx context.Context, request admission.Request) admission.Response {
	if request.SubResource == "ephemeralcontainers" {
		return w.validateEphemeral(ctx, request)
	}
	return onNew(w.validatePod)(ctx, request)
}

// step is what one webhook does with a new pod.
type step = func(context.Context, *corev1.Pod) (warnings []string, err error)

// onNew answers with the verdict on a new object, and with a patch of what was changed.
func onNew[T any, P interface {
	*T
	client.Object
}](admit func(context.Context, P) (warnings []string, err error)) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		if request.Operation != admissionv1.Create {
			return admission.Allowed("")
		}
		object := P(new(T))
		if err := json.Unmarshal(request.Object.Raw, object); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		object.SetNamespace(request.Namespace)
		// The patch is between two encodings of ours, so it leaves alone the fields of a newer API server.
		before, beforeErr := json.Marshal(object)
		warnings, err := admit(admission.NewContextWithRequest(ctx, request), object)
		if err != nil {
			return verdict(nil, err)
		}
		after, afterErr := json.Marshal(object)
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.PatchResponseFromRaw(before, after).WithWarnings(warnings...)
	}
}

func isDryRun(ctx context.Context) bool {
	request, _ := admission.RequestFromContext(ctx) // onNew has put it there
	return ptr.Deref(request.DryRun, false)
}

// verdict refuses for any error, and keeps the status of an API error.
func verdict(warnings []string, err error) admission.Response {
	response := admission.Allowed("")
	if err != nil {
		response = admission.Denied(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	if status, isAPIError := errors.AsType[*apierrors.StatusError](err); isAPIError {
		response.Result = &status.ErrStatus
	}
	return response.WithWarnings(warnings...)
}

func resultOf(response admission.Response) string {
	switch {
	case len(response.Patches) > 0:
		return "changed"
	case response.Allowed:
		return "allowed"
	case response.Result.Code >= http.StatusInternalServerError:
		return "error"
	}
	return "refused"
}
