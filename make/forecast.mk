# Recorded traces cannot ship. Look for a folder of them here, or beside the checkout.
TRACES ?= $(firstword $(wildcard traces ../traces ../*/traces))
TRACE_DIRS = $(if $(TRACES),$(sort $(dir $(wildcard $(TRACES)/*/nodes.csv*))))
FIT_BUDGET ?= 2h

.PHONY: bench-forecast fit-forecast
bench-forecast: ## score the forecast on each trace directory in TRACES
	go run ./test/bench/forecast $(TRACE_DIRS)

fit-forecast: ## search for better forecast constants on TRACES, for FIT_BUDGET; FIT_NODES=n takes fewer nodes
	go run ./test/bench/forecast -fit $(FIT_BUDGET) $(FIT_NODES:%=-nodes %) $(TRACE_DIRS)
