# The stand-in for Katalyst is one source tree with a module file for each
# version of Katalyst's types. They share every other dependency.

.PHONY: katalyst-programs
katalyst-programs:
	go build -C test/compat/katalyst -ldflags '-s -w' -o $(BIN)/katalyst-kubewharf.8 .
	go build -C test/compat/katalyst -ldflags '-s -w' -o $(BIN)/katalyst-kubewharf-pre.2 -modfile pre2.mod -tags pre2 .

.PHONY: compat-programs
compat-programs: katalyst-programs device-drivers ## Build the Katalyst plugins, DRA driver and device plugin that node specs run

.PHONY: device-drivers
device-drivers:
	go build -ldflags '-s -w' -o $(BIN)/ ./test/compat/device-drivers

.PHONY: test-compat
test-compat: katalyst-programs ## Check the wire format against Katalyst's own generated code
	go test -count=1 ./test/compat/wire

node-specs: compat-programs

KATALYST := $(TESTBED)/katalyst

$(KATALYST)/katalyst-agent: build/tools/katalyst/go.mod
	@echo "==> Building Katalyst's agent (about 4 minutes the first time)"
	go -C build/tools/katalyst build -ldflags '-s -w' -o $(@D)/ tool
	install -m 644 "$$(go -C build/tools/katalyst list -m -f '{{.Dir}}' github.com/kubewharf/katalyst-api)"/config/crd/bases/*.yaml $(@D)
	@touch $@

.PHONY: test-katalyst
test-katalyst: node-specs $(KATALYST)/katalyst-agent ## Run Katalyst's real agent in the guest (FOCUS=regexp)
	$(GINKGO) --timeout=60m --focus="$$FOCUS" --label-filter=katalyst $(NODE_SPECS)
