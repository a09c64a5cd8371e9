.PHONY: test-upgrade soak

# The commit of the last release.
LAST_RELEASE ?= b5c95ed

# The release is built with our flags, so that it shares what has been compiled of Kubernetes.
test-upgrade: verify-version ## upgrade from the commit LAST_RELEASE and roll back, with pods running (root, cgroup v1)
	rm -rf bin/release && mkdir -p bin/release
	git archive --output bin/release/source.tar '$(LAST_RELEASE)' && tar -xf bin/release/source.tar -C bin/release
	go -C bin/release build -buildvcs=false -ldflags '-s -w' -o bin/ ./cmd/agent ./cmd/controller ./cmd/scheduler
	GLEANER_HELM='$(HELM)' GLEANER_RELEASE='$(abspath bin/release)' go test -vet=off -count=1 -timeout 30m -v ./test/integration -run '^TestUpgrade$$'

soak: DURATION ?= 1h
soak: ## churn pods for DURATION (1h) while components and the API server are killed at random
	go test -vet=off -count=1 -timeout 0 -v ./test/soak -duration '$(DURATION)'
