//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
	"gleaner.dev/gleaner/test/sandbox/promserver"
)

const trialSlot = 4 * time.Second

// benchTrial runs kubectl gleaner trial on a service beside an upload, with the network lever off and then on.
func benchTrial(ctx context.Context, r *rig, o options) error {
	far, err := r.link.ServeFar()
	if err != nil {
		return err
	}
	defer far.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	scraped, err := exportEchoes(ctx, r)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "trial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	prometheus, stop, err := promserver.Start(ctx, dir, fmt.Sprintf("scrape_configs: [{job_name: service, scrape_interval: 500ms, static_configs: [{targets: [%q]}]}]", scraped), "")
	if err != nil {
		return err
	}
	defer stop()

	upload := neighbours()[slices.IndexFunc(neighbours(), func(n neighbour) bool { return n.key == "upload" })]
	group, podNamespace, _, err := (&stage{rig: r}).addNeighbour(ctx, &upload, gleaner)
	if err == nil {
		_, err = r.startSelf(ctx, group, "-duration=1h", "-namespace="+podNamespace, neighbourCommand, upload.key)
	}
	err = errors.Join(err, r.setCeiling(ctx, 0))
	for _, lever := range []string{"false", "true"} {
		policy := &v1alpha1.ReclaimPolicy{}
		policy.Name = v1alpha1.PolicyName
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"settings": {"protect": {"network": `+lever+`}}}}`))
		// Prometheus takes five seconds to find its target.
		if err := errors.Join(err, r.cluster.Client.Patch(ctx, policy, patch), sleep(ctx, 8*time.Second)); err != nil {
			return err
		}
		fmt.Println("With protect.network:", lever)
		var said strings.Builder
		status := cli.Run(ctx, []string{
			"trial", "--kubeconfig", r.cluster.Kubeconfig, "--prometheus", prometheus, "--query", "echo_p90_seconds",
			fmt.Sprint("--slot=", trialSlot), fmt.Sprint("--duration=", 2*time.Duration(o.rounds)*trialSlot), "--report", filepath.Join(o.out, "trial-"+lever+".html"),
		}, genericiooptions.IOStreams{Out: io.MultiWriter(os.Stdout, &said), ErrOut: os.Stderr})
		// Under cgroup v1 no disk can be held, so where the command sees no harm it rightly says that it cannot tell.
		cannotHoldDisks := r.cgroups.Version == 1 && lever == "true" && strings.Contains(said.String(), "its Disk protection Unavailable")
		if status != 0 && !cannotHoldDisks {
			return errors.New("the trial failed")
		}
	}
	return nil
}

// exportEchoes times round trips from a service's namespace, and returns where their p90 since the last scrape is served.
func exportEchoes(ctx context.Context, r *rig) (string, error) {
	service, err := r.addPod(ctx, sandbox.Pod(namespace, "service", "100m", ""))
	if err != nil {
		return "", err
	}
	podNamespace, err := r.addSandbox(ctx, service)
	if err != nil {
		return "", err
	}
	request, requestErr := echo(podNamespace)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(requestErr, err); err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	var mu sync.Mutex
	var latencies []float64
	go func() {
		for sleep(ctx, time.Second/echoesPerSecond) == nil {
			if start := time.Now(); request() == nil {
				mu.Lock()
				latencies = append(latencies, time.Since(start).Seconds())
				mu.Unlock()
			}
		}
	}()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			if w.Header().Set("Content-Type", "text/plain; version=0.0.4"); len(latencies) > 0 {
				fmt.Fprintln(w, "echo_p90_seconds", quantile(latencies, 0.9))
			}
			latencies = nil
		}))
	}()
	return listener.Addr().String(), nil
}
