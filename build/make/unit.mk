SDK := github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin
MANAGER := ./pkg/kubelet/cm/resourcemanager
SOAK_RUNS ?= 5000
FUZZ_TIME ?= 1m
# The hint merge is part of upstream's package, so its test runs in the patched tree.
TEST_MERGE = source build/lib.sh && use_tree && tree_go go test -vet=off ./pkg/kubelet/cm/topologymanager

.PHONY: test
test: test-unit test-node ## Run the unit tests and the node specs

# The race detector needs cgo. make verify vets, which go test would do a second time.
# test/property starts no goroutine, and the detector would only slow its many cases.
# Some packages that have no tests, which go test would compile too, import much of Kubernetes.
.PHONY: test-unit
test-unit: testbed-system ## Run the unit tests with the race detector
	packages=$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v /test/property); \
		CGO_ENABLED=1 go test -race -vet=off -timeout 20m $$packages $(SDK)/...
	go test -vet=off ./test/property
	$(TEST_MERGE) -run ResourcePlugins
	go -C build/tools/dist test -vet=off .
	go -C build/tools/images test -vet=off .

.PHONY: soak-model
soak-model:
	CGO_ENABLED=1 go test -race -vet=off -timeout 3h $(MANAGER) -run TestModel -rapid.checks $(SOAK_RUNS) $(if $(SEED),-rapid.seed $(SEED))

.PHONY: soak
soak: soak-model soak-node ## Run the state-machine test long, then churn a real node (SOAK_RUNS=5000, SOAK_TIME=10m)

.PHONY: fuzz
fuzz: ## Run every fuzzer, or those whose file or name matches FOCUS (FUZZ_TIME=1m each)
	grep -rEo --include='*_test.go' '^func Fuzz\w+' cmd internal pkg staging | sort | grep -E "$$FOCUS" | while IFS=': ' read -r file _ name; do \
		echo "==> $$name in $$file"; \
		go -C "$$(dirname "$$file")" test -vet=off -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x; \
	done

.PHONY: bench-manager
bench-manager: ## Run the Go benchmarks of the manager, the hint merge and admission
	go test -vet=off -p 1 -run '^$$' -bench . $(MANAGER)/... ./test/property ./cmd/numa-plugins/internal/benchmarks
	$(TEST_MERGE) -run '^$$' -bench ResourcePlugins
