package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/lending/evictions"
)

// kubeletPoll is how soon the agent learns of a kubelet that has restarted with other thresholds.
const kubeletPoll = time.Minute

// WatchKubelet reads the kubelet's eviction thresholds until ctx ends. It asks the kubelet itself, which takes the right to
// nodes/configz alone. Through the API server it would take nodes/proxy, with which one can run commands in any pod.
func (c *Cluster) WatchKubelet(ctx context.Context, config *rest.Config, nodeIP string) {
	config = rest.CopyConfig(config)
	// Most kubelets sign their own certificate. The request does not leave the node, and its kubelet already holds this token.
	config.Insecure, config.CAFile, config.CAData, config.ServerName = true, "", nil, ""
	config.Proxy = http.ProxyURL(nil)
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		klog.ErrorS(err, "Cannot read the kubelet's eviction thresholds")
		return
	}
	var port int32
	portIsKnown := func(context.Context) (bool, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		port = c.kubeletPort
		return port != 0, nil
	}
	failing := false
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if wait.PollUntilContextCancel(ctx, time.Second, true, portIsKnown) != nil {
			return
		}
		read, err := readKubeletConfig(ctx, client, net.JoinHostPort(nodeIP, strconv.Itoa(int(port))))
		if err == nil {
			c.SetKubelet(read)
		} else if !failing {
			klog.InfoS("Cannot read the kubelet's eviction thresholds: the last known ones stand, or else they are inferred", "cause", err)
		}
		failing = err != nil
	}, kubeletPoll, 0.1, true)
}

func readKubeletConfig(ctx context.Context, client *http.Client, address string) (*evictions.KubeletConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/configz", nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", request.URL, response.Status)
	}
	var body struct {
		Config *evictions.KubeletConfig `json:"kubeletconfig"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&body); err != nil {
		return nil, fmt.Errorf("reading %s: %w", request.URL, err)
	}
	if body.Config == nil {
		return nil, fmt.Errorf("%s has no kubeletconfig", request.URL)
	}
	return body.Config, nil
}

// SetKubelet takes the kubelet's thresholds.
func (c *Cluster) SetKubelet(config *evictions.KubeletConfig) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !reflect.DeepEqual(config, c.facts.Kubelet) {
		klog.InfoS("Read the kubelet's eviction thresholds", "hard", config.Hard, "soft", config.Soft)
		c.facts.Kubelet, c.view = config, nil
	}
}
