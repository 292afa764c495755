# The stand-in for Katalyst is one source tree with a module file for each
# version of Katalyst's types. They share every other dependency.

.PHONY: katalyst-programs
katalyst-programs:
	go build -C test/compat/katalyst -ldflags '-s -w' -o $(BIN)/katalyst-kubewharf.8 .
	go build -C test/compat/katalyst -ldflags '-s -w' -o $(BIN)/katalyst-kubewharf-pre.2 -modfile pre2.mod -tags pre2 .

.PHONY: compat-programs
compat-programs: katalyst-programs ## Build the Katalyst plugins, DRA driver and device plugin that node specs run
	go build -ldflags '-s -w' -o $(BIN)/ ./test/compat/device-drivers

.PHONY: test-compat
test-compat: katalyst-programs ## Check the wire format against Katalyst's own generated code
	go test -count=1 ./test/compat/wire

node-specs: compat-programs
