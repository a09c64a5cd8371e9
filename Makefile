# One set of build flags everywhere: any other recompiles Kubernetes.
export CGO_ENABLED := 0

VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS  := -s -w -X gleaner.dev/gleaner/internal/version.stamped=$(VERSION)
GO_BUILD := go build -ldflags '$(LDFLAGS)'

CONTROLLER_GEN ?= go tool -modfile=tools/controller-gen/go.mod controller-gen
GOLANGCI_LINT  ?= go tool -modfile=tools/golangci-lint/go.mod golangci-lint
HELM           ?= go tool -modfile=tools/helm/go.mod helm

.DEFAULT_GOAL := build
.PHONY: help build test test-race build-race verify typecheck lint generate manifests verify-generated

help: ## list the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | sort | expand -t 20

build: ## build every command into bin/
	$(GO_BUILD) -o bin/ ./cmd/...

# Property tests draw the same cases in every run. RAPID_SEED=0 draws new ones.
export RAPID_SEED ?= 1

# go vet is part of lint, and would otherwise analyse all of Kubernetes before the first test.
test: ## run the unit tests, and the integration tests against a real API server
	go test -vet=off -timeout 30m ./...

RACE_TEST := CGO_ENABLED=1 go test -vet=off -race -timeout 30m ./internal/agent/... ./pkg/plugins/...
# The tests of the configuration start the scheduler many times over, and place few pods.
SCHEDULER_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z]*\).*/\1/p' test/integration/scheduler_*_test.go | grep -vx TestSchedulerConfiguration | paste -sd '|' -)

test-race: ## run the agent's and the scheduler's tests under the race detector; needs a C compiler
	$(RACE_TEST) $(TEST_ARGS)
	GLEANER_RACE=1 go test -vet=off -timeout 30m ./test/integration -run '^($(SCHEDULER_TESTS))$$' $(TEST_ARGS)

# Compiles what test-race needs, with the sandbox's flags, and runs nothing. CI does this beneath the other tests.
build-race:
	$(RACE_TEST) -run '^$$'
	CGO_ENABLED=1 go build -buildvcs=false -ldflags '-s -w' -race -o bin/sandbox/scheduler-race ./cmd/scheduler

verify: verify-generated typecheck lint ## check generated files, type-check and lint

typecheck:
	go build ./...

lint: ## run golangci-lint, which includes go vet, on all code
	$(GOLANGCI_LINT) run ./...

generate: ## regenerate the API's deep copies and CRDs
	$(CONTROLLER_GEN) object paths=./pkg/apis/...
	$(CONTROLLER_GEN) crd paths=./pkg/apis/v1alpha1 output:crd:dir=manifests/crds

manifests: generate

# Compares the tree with itself, so it works with uncommitted changes and outside git.
CHECKSUMS = find pkg manifests docs -type f | LC_ALL=C sort | xargs cksum
verify-generated:
	@mkdir -p out && $(CHECKSUMS) > out/before.sum
	$(MAKE) generate manifests
	@$(CHECKSUMS) | diff out/before.sum - || { echo "Generated files were out of date. They are current now: commit them."; exit 1; }

include $(wildcard make/*.mk)
