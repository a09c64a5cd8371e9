// Package promserver runs a real Prometheus on loopback.
package promserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing/fstest"
	"time"
)

// ErrNotInstalled is a reason to skip a test.
var ErrNotInstalled = errors.New("prometheus and promtool are not on PATH; on Debian, install the package prometheus")

// Start serves samples, in OpenMetrics text, and whatever its configuration scrapes. Either may be empty. It keeps its files in dir.
func Start(ctx context.Context, dir, configuration, samples string, flags ...string) (address string, stop func(), err error) {
	for _, tool := range []string{"prometheus", "promtool"} {
		if _, err := exec.LookPath(tool); err != nil {
			return "", nil, ErrNotInstalled
		}
	}
	if err := os.CopyFS(dir, fstest.MapFS{"samples": {Data: []byte(samples + "# EOF\n")}, "prometheus.yml": {Data: []byte(configuration)}}); err != nil {
		return "", nil, err
	}
	if samples != "" {
		backfill := exec.CommandContext(ctx, "promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1500h", "samples", "data")
		backfill.Dir = dir
		if out, err := backfill.CombinedOutput(); err != nil {
			return "", nil, fmt.Errorf("promtool: %w\n%s", err, out)
		}
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	free.Close()
	server := exec.Command("prometheus", "--web.listen-address="+free.Addr().String(), "--log.level=error",
		"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--storage.tsdb.retention.time=10y")
	server.Args = append(server.Args, flags...)
	server.Dir, server.Stderr = dir, os.Stderr
	if err := server.Start(); err != nil {
		return "", nil, err
	}
	address, stop = "http://"+free.Addr().String(), func() { _, _ = server.Process.Kill(), server.Wait() }
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if response, err := http.Get(address + "/-/ready"); err == nil {
			if response.Body.Close(); response.StatusCode == http.StatusOK {
				return address, stop, nil
			}
		}
	}
	stop()
	return "", nil, errors.New("the server did not become ready")
}
