package kube

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestOnlyAnAnswerRefusesAnEviction(t *testing.T) {
	budget := apierrors.NewTooManyRequests("it would violate a disruption budget", 0)
	budget.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	for name, c := range map[string]struct {
		waited  time.Duration
		answer  *apierrors.StatusError // nil drops the connection
		refused bool
	}{
		"never sent":          {waited: time.Minute, answer: budget},
		"a lost connection":   {},
		"a timeout":           {answer: apierrors.NewTimeoutError("etcd is slow", 0)},
		"a bad gateway":       {answer: &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusBadGateway}}},
		"a slow etcd":         {answer: apierrors.NewInternalError(errors.New("etcdserver: request timed out"))},
		"two budgets":         {answer: apierrors.NewInternalError(errors.New("this pod has more than one PodDisruptionBudget")), refused: true},
		"too many requests":   {answer: apierrors.NewTooManyRequests("try again later", 0)},
		"a disruption budget": {answer: budget, refused: true},
		"a webhook":           {answer: apierrors.NewBadRequest("denied"), refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if c.answer == nil {
					panic(http.ErrAbortHandler)
				}
				status := c.answer.ErrStatus
				status.APIVersion, status.Kind = "v1", "Status"
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(int(status.Code))
				_ = json.NewEncoder(w).Encode(status)
			}))
			defer server.Close()
			api, err := NewClients(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			o := NewOutbox(prometheus.NewCounterVec(prometheus.CounterOpts{Name: "ended"}, []string{"reason", "result"}), nil)
			o.sendEviction(t.Context(), api, QueuedEviction{evictions.Eviction{Pod: reclaimed.Pod{Name: "test/job", UID: "a"}}, time.Now().Add(-c.waited)})
			if refusals, events := o.Refusals(), o.Take().Events; (len(refusals) > 0) != c.refused || len(events) != len(refusals) {
				t.Errorf("the refusals are %v, and the events %v", refusals, events)
			}
		})
	}
}
