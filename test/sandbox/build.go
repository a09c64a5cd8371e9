package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// The commands that the sandbox runs, for Build.
const (
	APIServerPackage  = "k8s.io/kubernetes/cmd/kube-apiserver"
	SchedulerPackage  = "./cmd/scheduler"
	ControllerPackage = "./cmd/controller"
	AgentPackage      = "./cmd/agent"
)

// built holds the binaries that this process has found current: asking go again costs seconds.
var built sync.Map

// Path returns a path within the repository that holds the working directory.
func Path(elements ...string) string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(elements...))
		}
	}
	return filepath.Join(elements...)
}

// Build brings a command's binary in bin/sandbox up to date, and returns its path.
// The package is an import path, or relative to the repository.
func Build(ctx context.Context, pkg string) (string, error) {
	return build(ctx, pkg, false)
}

func build(ctx context.Context, pkg string, race bool) (string, error) {
	binary := Path("bin", "sandbox", path.Base(pkg))
	if race {
		binary += "-race"
	}
	if _, current := built.Load(binary); current {
		return binary, nil
	}
	if _, err := os.Stat(Path("manifests", "crds")); err != nil {
		return "", fmt.Errorf("this must run inside Gleaner's repository: %w", err)
	}
	unlock, err := lock(binary + ".lock") // test packages run side by side
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, current := built.Load(binary); current {
		return binary, nil
	}
	ldflags := "-s -w"
	if strings.HasPrefix(pkg, "k8s.io/kubernetes/") {
		version, err := runGo(ctx, "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
		if err != nil {
			return "", err
		}
		ldflags += " -X k8s.io/component-base/version.gitVersion=" + version
	}
	cgo := withoutCgo
	args := []string{"build", "-buildvcs=false", "-ldflags", ldflags, "-o", binary}
	if race {
		// As in make test-race, so that one compilation of Kubernetes serves both.
		cgo = withCgo
		args = append(args, "-race")
	}
	if _, err := runGoWith(ctx, cgo, append(args, pkg)...); err != nil {
		return "", err
	}
	visitSources()
	built.Store(binary, true)
	return binary, nil
}

const withCgo, withoutCgo = "CGO_ENABLED=1", "CGO_ENABLED=0"

func runGo(ctx context.Context, args ...string) (string, error) {
	return runGoWith(ctx, withoutCgo, args...)
}

func runGoWith(ctx context.Context, cgo string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = Path(), &stderr
	cmd.Env = append(os.Environ(), cgo)
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

// visitSources lists the source directories. go test repeats a cached result until something that the test itself
// opened has changed, and would otherwise miss a change to a binary that the test runs.
func visitSources() {
	for _, dir := range []string{"cmd", "internal", "pkg"} {
		_ = filepath.WalkDir(Path(dir), func(string, fs.DirEntry, error) error { return nil })
	}
}

func lock(name string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(name)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		file.Close()
		return nil, fmt.Errorf("locking %s: %w", name, err)
	}
	return func() { file.Close() }, nil
}
