//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"gleaner.dev/gleaner/test/sandbox"
)

const (
	idleConnections = 8000 // both ends are in this process, whose files are limited
	uploaders       = 10
)

// networkCost fills the node with reclaimed pods that have namespaces of their own, beside a service with many connections.
// It measures the agent while they are silent, and then while a few of them fill the link.
func (r *rig) networkCost(ctx context.Context) error {
	far, err := r.link.ServeFar()
	if err != nil {
		return err
	}
	defer far.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var conns []net.Conn
	defer func() {
		for _, conn := range conns {
			conn.Close()
		}
	}()
	if conns, err = r.startCrowdedService(ctx); err != nil {
		return err
	}
	var namespaces []string
	for i := range fullNode {
		group, err := r.addPooledPod(ctx, sandbox.ReclaimedPod(namespace, fmt.Sprint("sender-", i), "1m", "64Mi"))
		if err != nil {
			return err
		}
		podNamespace, err := r.addSandbox(ctx, group)
		if err != nil {
			return err
		}
		namespaces = append(namespaces, podNamespace)
	}
	label := fmt.Sprintf("%d reclaimed pods, beside %d connections,", fullNode, idleConnections)
	if err := r.printCost(ctx, label+" silent:"); err != nil {
		return err
	}
	for _, podNamespace := range namespaces[:uploaders] {
		conn, err := sandbox.DialFar(podNamespace, sandbox.FarIPv4, sandbox.Upload)
		if err != nil {
			return err
		}
		conns = append(conns, conn)
		go sandbox.Stream(conn, sandbox.Upload, new(atomic.Int64))
	}
	return r.printCost(ctx, fmt.Sprint(label, " ", uploaders, " uploading:"))
}

// startCrowdedService sends echoes until ctx ends, and returns the service's other connections.
func (r *rig) startCrowdedService(ctx context.Context) ([]net.Conn, error) {
	group, err := r.addPod(ctx, sandbox.Pod(namespace, "crowded", "100m", ""))
	if err != nil {
		return nil, err
	}
	podNamespace, err := r.addSandbox(ctx, group)
	if err != nil {
		return nil, err
	}
	conns, idleErr := sandbox.DialIdle(podNamespace, idleConnections)
	request, echoErr := echo(podNamespace)
	if err := errors.Join(idleErr, echoErr); err != nil {
		return conns, err
	}
	go func() {
		for sleep(ctx, time.Second/echoesPerSecond) == nil && request() == nil {
			continue
		}
	}()
	return conns, nil
}
