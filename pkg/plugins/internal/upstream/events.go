package upstream

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// remindEvery is half of the hour for which the API server keeps an event.
const remindEvery = 30 * time.Minute

// reminderDue picks, of a waiting pod's attempts, the first in each half hour of its life.
func reminderDue(created, lastAttempt, now time.Time) bool {
	return now.Sub(created)/remindEvery != lastAttempt.Sub(created)/remindEvery
}

// verbatim is the failure handler's recorder. The handler passes its message as a format, which garbles any percent sign.
type verbatim struct {
	events.EventRecorderLogger
	submit func(event func())
}

func (v verbatim) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	return verbatim{v.EventRecorderLogger.WithLogger(logger), v.submit}
}

func (v verbatim) Eventf(regarding, related runtime.Object, kind, reason, action, note string, _ ...any) {
	v.submit(func() { v.EventRecorderLogger.Eventf(regarding, related, kind, reason, action, "%s", note) })
}

// prompt is a framework that records events at once.
type prompt struct{ framework.Framework }

func (p prompt) EventRecorder() events.EventRecorderLogger {
	return verbatim{p.Framework.EventRecorder(), func(event func()) { event() }}
}
