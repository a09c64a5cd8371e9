// This benchmark times each command of kubectl gleaner that reads a cluster, against a real API server.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const policy = `{apiVersion: gleaner.dev/v1alpha1, kind: ReclaimPolicy, metadata: {name: default}, spec: {adopt: [{name: all, namespaceSelector: {}}]}}`

func main() {
	sizes := pflag.IntSlice("nodes", []int{10, 5000}, "cluster sizes; each node has 20 pods")
	hold := pflag.Bool("hold", false, "keep the last cluster until Ctrl-C, for a profiler")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	for i, nodes := range *sizes {
		err = errors.Join(err, run(ctx, nodes, *hold && i == len(*sizes)-1))
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, nodes int, hold bool) (err error) {
	binary, err := sandbox.Build(ctx, "gleaner.dev/gleaner/cmd/kubectl-gleaner")
	if err != nil {
		return err
	}
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	policyFile := filepath.Join(cluster.Dir, "policy.yaml")
	stored := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	if err := errors.Join(fill(ctx, cluster, nodes), client.IgnoreAlreadyExists(cluster.Client.Create(ctx, stored)), os.WriteFile(policyFile, []byte(policy), 0o600)); err != nil {
		return err
	}
	fmt.Printf("\nWith %d nodes and %d pods, the median of three runs:\n", nodes, nodes*podsOnANode)
	for _, command := range []string{
		"top", "top node-1", "top pods -n team-1", "top pods -A", "top teams",
		"explain node/node-1", "explain -n team-1 job-1-00001", "explain -n team-1 job-1-waits", "explain -n team-1 job/job-1",
		"doctor", "preview -f " + policyFile, "settings node-1", "check -f " + policyFile, "version",
		"pause --dry-run node-1", "resume --dry-run --all", "drain --dry-run node-1", "drain --dry-run --all",
	} {
		if err := storeReports(ctx, cluster, nodes); err != nil {
			return err
		}
		if err := measure(ctx, binary, cluster.Kubeconfig, command); err != nil {
			return err
		}
	}
	if hold {
		fmt.Println("--kubeconfig", cluster.Kubeconfig)
		<-ctx.Done()
	}
	return nil
}

func measure(ctx context.Context, binary, kubeconfig, command string) error {
	var times []time.Duration
	var cpu time.Duration
	for range 3 {
		var complaints strings.Builder
		cmd, start := exec.CommandContext(ctx, binary, append(strings.Fields(command), "--kubeconfig="+kubeconfig)...), time.Now()
		cmd.Stderr = &complaints
		// No component runs here, and doctor says so.
		if err := cmd.Run(); cmd.ProcessState == nil || err != nil && command != "doctor" {
			return fmt.Errorf("%s: %w: %s", command, err, &complaints)
		}
		times, cpu = append(times, time.Since(start)), cpu+(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/3
	}
	slices.Sort(times)
	name, _, _ := strings.Cut(command, " -f")
	fmt.Printf("%-32s %6.2f s, %6.2f s of its own CPU\n", name, times[1].Seconds(), cpu.Seconds())
	return nil
}
