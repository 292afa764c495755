GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT := $(OUTPUT)/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
# Every module with Go files of ours. test/compat/katalyst has a second go.mod besides.
MODULES := . staging/resourceplugin build/tools/protogen build/tools/dist build/tools/images build/tools/cluster test/compat/katalyst
PRE2 := $(OUTPUT)/katalyst-pre2

# conda-forge's build saves three minutes of compiling.
$(GOLANGCI_LINT):
	@echo '==> Installing golangci-lint'
	@{ command -v micromamba >/dev/null && micromamba create -qy -p $(abspath $(@D)/..) -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); } || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

# The linter reads no Go that is newer than the one that built it.
NEWER_LINT_VERSION := 2.15.0
$(OUTPUT)/tools/golangci-lint-go%/golangci-lint:
	@echo '==> Building golangci-lint with Go $*'
	@GOTOOLCHAIN=go$* GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(NEWER_LINT_VERSION)
SERIES_TOOLCHAIN := $(file <patches/$(shell sed -E 's/^v?(1\.[0-9]+).*/\1/' <<<'$(K8S)')/toolchain)
SERIES_LINT := $(if $(SERIES_TOOLCHAIN),$(OUTPUT)/tools/golangci-lint-$(SERIES_TOOLCHAIN)/golangci-lint,$(GOLANGCI_LINT))

.PHONY: vet
vet: ## Type-check and vet every module
	for module in $(MODULES); do go -C $$module vet -tags e2e ./...; done
	go -C test/compat/katalyst vet -modfile pre2.mod -tags pre2 ./...

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Run golangci-lint on every module
	status=0; for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yaml ./...) || status=1; done; exit $$status
	@# golangci-lint has no -modfile, so it gets a copy in which that file is go.mod.
	rm -rf $(PRE2) && cp -r test/compat/katalyst $(PRE2)
	cd $(PRE2) && mv pre2.mod go.mod && mv pre2.sum go.sum && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yaml --build-tags pre2 ./...

# The overlay compiles only in a patched tree, where verify-patches lints one release's part of it.
.PHONY: verify-overlay
verify-overlay: ## Check that the files in patches/_overlay are formatted
	@unformatted=$$("$$(go env GOROOT)/bin/gofmt" -l patches/_overlay); \
		[[ -z $$unformatted ]] || { echo "error: run gofmt -w on:" $$unformatted >&2; exit 1; }

.PHONY: verify-patches
verify-patches: $(SERIES_LINT) ## Check one release's series in full: lint, generated files and four platforms too
	@build/verify-patches.sh $(SERIES_LINT)

.PHONY: verify-series
verify-series: ## Check that one release's series applies, is small and type-checks
	@build/verify-series.sh

.PHONY: verify-other-series
verify-other-series:
	@for minor in $(filter-out $(K8S),$(MINORS)); do K8S=$$minor build/verify-series.sh; done

.PHONY: verify
verify: verify-generated verify-deploy verify-overlay vet lint verify-patches verify-other-series ## Lint, vet, and check generated files and every series
