GO_VERSION = $(shell sed -n 's/^go //p' go.mod)

.PHONY: demo
demo: ## Boot a two-socket guest and show the plugins at work
	@go list -m >/dev/null 2>&1 || { \
		echo "This needs Go $(GO_VERSION) or later. Run this, then try again:"; \
		echo '    mkdir -p ~/sdk && curl -fL https://go.dev/dl/go$(GO_VERSION).linux-amd64.tar.gz | tar -xzC ~/sdk && export PATH=~/sdk/go/bin:$$PATH'; \
		exit 1; } >&2
	@# Apart from the rest, so that no progress line covers sudo's prompt.
	@$(MAKE) --silent testbed-system
	@echo '==> Building. The first time takes about 20 minutes on two cores.'
	@build/demo/progress.sh $(MAKE) --silent GOFLAGS='$(GOFLAGS) -v' demo-programs
	@rm -rf _output/demo
	@$(TESTBED)/bin/demo -dir _output/demo

.PHONY: demo-programs
demo-programs: testbed kubelet programs device-drivers crds
	go build -ldflags '-s -w' -o $(TESTBED)/bin/demo ./test/e2e_node/demo

node-specs: demo-programs
