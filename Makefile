# Each area keeps its targets in build/make. A comment that starts with ## after
# a target is its line in `make help`.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

OUTPUT := $(CURDIR)/_output
BIN := $(OUTPUT)/bin
TESTBED := $(OUTPUT)/testbed

# Go's build cache is only shared between builds that agree on these.
export CGO_ENABLED := 0
export GOFLAGS := $(strip -trimpath -buildvcs=false $(EXTRA_GOFLAGS))
export GOWORK := off

include $(sort $(wildcard build/make/*.mk))

.PHONY: help
help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sort | sed -E 's/:.*## /\t/' | expand -t 20

.PHONY: programs
programs: ## Build the programs in cmd/ into _output/bin
	go build -ldflags '-s -w' -o $(BIN)/ ./cmd/...

.PHONY: clean
clean: ## Remove everything that was built
	rm -rf $(OUTPUT)
