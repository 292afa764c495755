UPSTREAM_SUITE = $(TESTBED)/upstream/$(RELEASE)
# On each of the three kubelets, which run side by side.
UPSTREAM_PROCS ?= 8
SKIP ?=
export SKIP

.PHONY: test-upstream
test-upstream: test-upstream-unit test-upstream-node ## Run upstream's unit tests and NodeConformance specs on the patched tree

.PHONY: test-upstream-unit
test-upstream-unit: ## Run, in the patched tree, the unit tests of every package that the series adds or edits
	@build/upstream/unit-tests.sh

.PHONY: upstream-suite
upstream-suite: testbed kubelet programs $(TESTBED)/bin/ginkgo
	@build/upstream/programs.sh $(UPSTREAM_SUITE)
	@build/upstream/images.sh $(UPSTREAM_SUITE)
	go test -c -tags e2e -vet=off -ldflags '-s -w' -o $(TESTBED)/bin/upstream.test ./test/e2e_node/upstream

.PHONY: test-upstream-node
test-upstream-node: upstream-suite ## Compare NodeConformance unpatched, with the gate off and with it on (FOCUS, SKIP)
	build/testbed/as-root.sh $(TESTBED)/bin/upstream.test -test.v -test.timeout=6h -test.parallel=6 -suite=$(UPSTREAM_SUITE) -procs=$(UPSTREAM_PROCS) -focus="$$FOCUS" -skip="$$SKIP"
