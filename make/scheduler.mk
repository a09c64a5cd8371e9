.PHONY: bench-scheduler test-skew

OPENB ?= $(if $(TRACES),$(wildcard $(TRACES)/openb))

bench-scheduler: ## compare the scheduler with stock kube-scheduler; BENCH_ARGS=--help lists the sizes
	go run ./test/bench/scheduler --openb='$(OPENB)' $(BENCH_ARGS)

# The oldest Kubernetes that Gleaner supports. SKEW_APISERVER may name any kube-apiserver instead.
SKEW_VERSION   ?= 1.34
SKEW_APISERVER ?= bin/kubernetes-$(SKEW_VERSION)/bin/kube-apiserver

bin/kubernetes-%/bin/kube-apiserver:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set SKEW_APISERVER to a kube-apiserver $*."; exit 1; }
	micromamba create --yes --quiet --prefix '$(abspath bin/kubernetes-$*)' --override-channels --channel conda-forge 'kubernetes-server=$*'

test-skew: $(SKEW_APISERVER) ## run the integration tests against conda-forge's kube-apiserver 1.34
	GLEANER_KUBE_APISERVER='$(abspath $(SKEW_APISERVER))' go test -vet=off -count=1 -timeout 30m ./test/integration $(TEST_ARGS)

.PHONY: test-kueue
KUEUE_VERSION ?= v0.17.8

# Kueue is built from its own module, with the versions of Kubernetes that it asks for.
test-kueue: ## run manifests/examples/kueue.yaml against Kueue's real controller
	module=$$(go mod download -json sigs.k8s.io/kueue@$(KUEUE_VERSION) | sed -n 's/.*"Dir": "\(.*\)".*/\1/p') && \
	go -C "$$module" build -mod=readonly -ldflags '-s -w' -o '$(abspath bin/kueue)' ./cmd/kueue && \
	GLEANER_KUEUE='$(abspath bin/kueue)' GLEANER_KUEUE_MODULE="$$module" go test -vet=off -count=1 ./test/integration -run '^TestKueue' $(TEST_ARGS)

.PHONY: test-karpenter
KARPENTER_VERSION ?= v1.14.1

test-karpenter: ## run Karpenter's real controller on its kwok provider, beside reclaimed pods and without (root)
	module=$$(go mod download -json sigs.k8s.io/karpenter@$(KARPENTER_VERSION) | sed -n 's/.*"Dir": "\(.*\)".*/\1/p') && \
	go -C "$$module" build -mod=readonly -ldflags '-s -w' -o '$(abspath bin/karpenter)' ./kwok && \
	GLEANER_KARPENTER='$(abspath bin/karpenter)' GLEANER_KARPENTER_MODULE="$$module" \
	go test -vet=off -count=1 -timeout 1h -parallel 8 -v -exec '$(abspath hack/in-own-network.sh)' ./test/integration -run '^TestKarpenter' $(TEST_ARGS)

.PHONY: bench-admission
bench-admission: ## measure what adoption adds to a pod's creation, and the controller's memory for 20,000 workloads
	go run ./test/bench/admission

.PHONY: bench-cli
bench-cli: ## time each command of kubectl gleaner on 10 nodes, and on 5,000 with 100,000 pods
	go run ./test/bench/cli $(BENCH_ARGS)
