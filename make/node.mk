.PHONY: bench-latency bench-neighbours bench-neighbours-guest bench-agent bench-trial

bench-latency: ## measure a service's p99 beside batch work, into out/latency.json and .svg (root; BENCH_FLAGS)
	$(GO_BUILD) -o bin/bench/ ./test/bench/node
	bin/bench/node $(BENCH_FLAGS) latency

bench-neighbours: bench-neighbours-guest ## the same beside each kind of neighbour, into out/neighbours.json and .svg (root; BENCH_FLAGS, GUEST_FLAGS)
	$(GO_BUILD) -o bin/bench/ ./test/bench/node
	bin/bench/node -rounds 5 $(BENCH_FLAGS) neighbours

bench-neighbours-guest: ARCH := amd64
bench-neighbours-guest: IMAGE := gleaner.dev/gleaner
bench-neighbours-guest: out/e2e/root.img image
	go test -vet=off -tags e2e -count=1 -timeout 2h -parallel 4 -v ./test/e2e -run TestNeighbours $(GUEST_FLAGS)

bench-trial: ## run kubectl gleaner trial beside an upload, with the network lever off and on (root; needs prometheus)
	$(GO_BUILD) -o bin/bench/ ./test/bench/node
	@mkdir -p out
	bin/bench/node $(BENCH_FLAGS) trial

bench-agent: ## measure the agent's reaction time, and its cost with 250 pods (root)
	$(GO_BUILD) -o bin/bench/ ./test/bench/node
	bin/bench/node $(BENCH_FLAGS) agent
