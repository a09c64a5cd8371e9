package kube

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"gleaner.dev/gleaner/internal/agent/state"
)

func TestReadsTheKubeletsThresholdsWithItsToken(t *testing.T) {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/configz" || r.Header.Get("Authorization") != "Bearer made-up" {
			http.Error(w, "Forbidden", http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"kubeletconfig":{"maxPods":110,"evictionHard":{"memory.available":"100Mi"},"evictionSoft":{"memory.available":"30%"}}}`)
	}))
	defer kubelet.Close()
	address := kubelet.Listener.Addr().(*net.TCPAddr)

	node := &corev1.Node{}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
	c := NewCluster(state.Checkpoint{}, nil)
	c.SetNode(node, true)
	c.MarkSynced()
	go c.WatchKubelet(t.Context(), &rest.Config{BearerToken: "made-up"}, address.IP.String())
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return c.View().Checkpoint.Kubelet != nil, nil
	})
	if got := c.View().Checkpoint.Kubelet; err != nil || got.Hard["memory.available"] != "100Mi" || got.Soft["memory.available"] != "30%" {
		t.Errorf("got %+v, %v", got, err)
	}

	if got, err := readKubeletConfig(t.Context(), kubelet.Client(), address.String()); err == nil {
		t.Errorf("a refusal gave %+v", got)
	}
}
