package inspect

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// longestStory is how many of a Job's latest events are told.
const longestStory = 30

// Episode is one event in a Job's story.
type Episode struct {
	Time    time.Time `json:"time"`
	Pod     string    `json:"pod,omitempty"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Text    string    `json:"text"`
}

// tellStory adds what has happened to a Job and to its pods, of which the evicted ones are mostly gone. The Job is empty if it is gone too.
func (e *OwnerExplanation) tellStory(ctx context.Context, c client.Reader, key client.ObjectKey, job *batchv1.Job) {
	e.tellOutcome(job)
	isPod := podNames(key.Name, job)
	var events []corev1.Event
	if err := EachPage(ctx, c, func(page *corev1.EventList) {
		for _, event := range page.Items {
			about := &event.InvolvedObject
			own := about.Kind == "Job" && about.Name == key.Name || about.Kind == "Pod" && isPod.MatchString(about.Name)
			if own && !lastSeen(&event).Before(job.CreationTimestamp.Time) {
				events = append(events, event)
			}
		}
	}, client.InNamespace(key.Namespace)); err != nil {
		e.Details = append(e.Details, fmt.Sprintf("Its events cannot be read: %v", err))
	}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(&a).Compare(lastSeen(&b)) })
	ended, suppressed, fellBack := map[string]bool{}, map[string]bool{}, 0
	for i := range events {
		event, pod := &events[i], events[i].InvolvedObject.Name
		episode := Episode{Time: lastSeen(event), Pod: pod, Reason: event.Reason, Message: event.Message}
		switch end := endingOf(event); {
		case end != nil && ended[pod]: // a kill is followed by an eviction
			continue
		case end != nil:
			episode.Text, ended[pod] = fmt.Sprintf("Pod %s %s.", pod, end.what), true
			if event.Reason == reclaimed.EventFellBack {
				fellBack++
			} else if !slices.Contains(e.Advice, end.advice) {
				e.Advice = append(e.Advice, end.advice)
			}
		case event.Reason == v1alpha1.EventSuppressed:
			episode.Text, suppressed[pod] = fmt.Sprintf("Pod %s was suppressed.", pod), true
		case event.InvolvedObject.Kind == "Job" && (event.Type == corev1.EventTypeWarning || slices.Contains(jobNews, event.Reason)):
			episode.Pod, episode.Text = "", event.Reason+"."
		default:
			continue
		}
		e.Story = append(e.Story, episode)
	}
	if len(ended)+len(suppressed) > 0 {
		e.Details = append(e.Details, fmt.Sprintf("Its events, which a cluster keeps for about an hour, show %s, %s and %s suppressed for minutes.",
			Count(len(ended)-fellBack, "eviction"), Count(fellBack, "fallback"), Count(len(suppressed), "pod")))
	}
	e.Story = e.Story[max(len(e.Story)-longestStory, 0):]
}

var jobNews = []string{"Completed", "Suspended", "Resumed", adoption.EventNotAdopted, reclaimed.EventUnconfined, reclaimed.EventAdmissionWarning}

// podNames matches those that the Job controller gives. The API server cuts a name short before it adds five characters.
func podNames(name string, job *batchv1.Job) *regexp.Regexp {
	const longestStem, longestIndex = 58, 8
	indexed := ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion
	switch stem := regexp.QuoteMeta(name); {
	case len(name) >= longestStem-longestIndex:
		return regexp.MustCompile("^" + regexp.QuoteMeta(name[:longestStem-longestIndex]) + "(" + regexp.QuoteMeta((name + "-")[longestStem-longestIndex:min(len(name)+1, longestStem)]) + "|.*-[0-9]+-)[a-z0-9]{5}$")
	case indexed || job.UID == "":
		return regexp.MustCompile("^" + stem + "-([0-9]+-)?[a-z0-9]{5}$")
	default:
		return regexp.MustCompile("^" + stem + "-[a-z0-9]{5}$")
	}
}

// tellOutcome says how the Job has ended, and what has become of its retries.
func (e *OwnerExplanation) tellOutcome(job *batchv1.Job) {
	if at := slices.IndexFunc(job.Status.Conditions, isJobEnd); at >= 0 {
		end := &job.Status.Conditions[at]
		e.Outcome = string(end.Type)
		if end.Type == batchv1.JobFailed {
			e.Details = append(e.Details, fmt.Sprintf("It has failed, with %s: %s.", end.Reason, strings.TrimSuffix(end.Message, ".")))
		}
	}
	if job.Status.Failed == 0 {
		return
	}
	const byDefault = 6
	limit := fmt.Sprintf("its backoffLimit of %d", ptr.Deref(job.Spec.BackoffLimit, byDefault))
	if perIndex := job.Spec.BackoffLimitPerIndex; perIndex != nil {
		limit = fmt.Sprintf("its backoffLimitPerIndex of %d", *perIndex)
	}
	spent := fmt.Sprintf("%s counted against %s.", Count(int(job.Status.Failed), "failure"), limit)
	if reclaimed.IgnoresDisruptions(&job.Spec) {
		e.Details = append(e.Details, spent+" Evictions do not count, unless a pod goes for its own growth.")
		return
	}
	e.Details = append(e.Details, spent+" Each eviction counts as one.")
	if cmp.Or(job.Spec.Template.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName {
		e.Advice = append(e.Advice, "give the Job restartPolicy: Never, a backoffLimit above 0 and no podFailurePolicy of its own, so that evictions cost it no retry")
	}
}
