NODE_SPECS := $(TESTBED)/bin/e2e_node.test
GINKGO := build/testbed/as-root.sh $(TESTBED)/bin/ginkgo --fail-on-empty --silence-skips
UPSTREAM_VERSION = $(shell go list -m -f '{{.Version}}' k8s.io/kubernetes)
UPSTREAM_LDFLAGS = -s -w -X k8s.io/component-base/version.gitVersion=$(UPSTREAM_VERSION)

# A regular expression that picks specs by name, and a Ginkgo label filter.
FOCUS ?=
LABELS ?=
# Most specs mostly wait, so more of them run at once than there are cores.
PROCS ?= 4
SOAK_TIME ?= 10m
SEED ?=
BENCH_FLAGS ?=
export FOCUS LABELS

$(TESTBED)/programs/containerd: build/tools/containerd/go.mod
	@echo '==> Building containerd (about 3 minutes the first time)'
	go -C build/tools/containerd build -tags no_btrfs,no_devmapper,no_tracing,no_zfs -ldflags '-s -w' -o $(@D)/ tool
	@touch $@

$(TESTBED)/apiserver/default: go.mod
	@echo '==> Building kube-apiserver (about 6 minutes the first time)'
	go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $@ k8s.io/kubernetes/cmd/kube-apiserver
	@touch $@

# The API server must not be older than the kubelet under test.
.PHONY: $(TESTBED)/bin/kube-apiserver
$(TESTBED)/bin/kube-apiserver:
	@build/testbed/apiserver.sh $(UPSTREAM_VERSION) $@

$(TESTBED)/bin/etcd: go.mod
	@echo '==> Building etcd'
	go build -ldflags '-s -w' -o $@ go.etcd.io/etcd/server/v3
	@touch $@

$(TESTBED)/bin/ginkgo: go.mod
	go build -ldflags '-s -w' -o $@ github.com/onsi/ginkgo/v2/ginkgo
	@touch $@

$(TESTBED)/bin/benchstat: build/tools/benchstat/go.mod
	go -C build/tools/benchstat build -ldflags '-s -w' -o $@ golang.org/x/perf/cmd/benchstat
	@touch $@

$(TESTBED)/programs/kubelet-unpatched: go.mod
	@echo '==> Building the unpatched kubelet'
	go build -ldflags '$(UPSTREAM_LDFLAGS)' -o $@ k8s.io/kubernetes/cmd/kubelet
	@touch $@

.PHONY: testbed-system
testbed-system:
	@build/testbed/setup.sh $(TESTBED)

.PHONY: testbed
testbed: testbed-system $(TESTBED)/programs/containerd $(TESTBED)/bin/etcd $(TESTBED)/bin/kube-apiserver ## Set up what a test node needs
	go build -ldflags '-s -w' -o $(TESTBED)/programs/ ./test/e2e_node/cmd/...

.PHONY: testbed-unpatched
testbed-unpatched: $(TESTBED)/programs/kubelet-unpatched

# Other areas add what their specs need as prerequisites of this target.
.PHONY: node-specs
node-specs: testbed kubelet programs $(TESTBED)/bin/ginkgo
	go test -c -tags e2e -vet=off -ldflags '-s -w' -o $(NODE_SPECS) ./test/e2e_node

.PHONY: test-node
test-node: node-specs ## Run the node specs (FOCUS=regexp, LABELS='!guest', PROCS=4)
	$(GINKGO) --procs=$(PROCS) --timeout=40m --focus="$$FOCUS" --label-filter="!soak && !bench && !dist && !katalyst$${LABELS:+ && ($$LABELS)}" $(NODE_SPECS)

.PHONY: soak-node
soak-node: node-specs ## Churn pods on a real node while killing its parts (SOAK_TIME=10m, SEED=)
	$(GINKGO) --timeout=168h --label-filter=soak $(if $(SEED),--seed=$(SEED)) $(NODE_SPECS) -- -soak-time=$(SOAK_TIME)

.PHONY: bench
bench: node-specs testbed-unpatched $(TESTBED)/bin/benchstat ## Measure plugins beside upstream's static managers (BENCH_FLAGS=-bench-pods=110)
	$(GINKGO) --timeout=24h --focus="$$FOCUS" --label-filter=bench $(NODE_SPECS) -- -bench-file=$(OUTPUT)/bench.txt -bench-chart=$(OUTPUT)/bench.svg -benchstat=$(TESTBED)/bin/benchstat $(BENCH_FLAGS)
