.PHONY: dist
dist: ## Build tarballs, packages and SBOMs into _output/dist (K8S, VERSION_SUFFIX, DIST_ARCHES)
	@build/dist.sh

.PHONY: test-dist
# Its specs look at the files for both architectures.
test-dist: export override DIST_ARCHES := amd64 arm64
test-dist: dist node-specs ## Run pods from the release files, then rebuild them and run the demo in a clone
	@source build/testbed/lib.sh && { command -v rpm >/dev/null || apt_install rpm; }
	$(GINKGO) --procs=$(PROCS) --label-filter=dist $(NODE_SPECS) -- -dist-dir=$(OUTPUT)/dist/$(RELEASE)
	@test/release/from-a-clone.sh

# make dist is the same code for every release. test-upstream-node would double the time.
.PHONY: test-all
test-all: ## Check and test every release, and the release files of one (K8S)
	@build/test-all.sh
