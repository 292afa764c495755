# A minor that has a folder in patches/, or one of its releases, such as v1.37.1 or v1.38.0-rc.0.
export K8S ?= 1.37
RELEASE = $(shell K8S='$(K8S)'; source build/lib.sh && echo $$release)
MINORS := $(notdir $(wildcard patches/1.*))

.PHONY: kubelet
kubelet: ## Build the patched kubelet into _output/bin
	@build/kubelet.sh $(BIN)/kubelet

.PHONY: series
series: ## Write the self-contained patches, for git am, to _output/series
	@source build/lib.sh && use_tree
	@echo 'The series applies, and is in _output/series/$(RELEASE)'

.PHONY: patch-open
patch-open: ## Open a git tree with the series applied, in _output/edit
	@build/patches.sh open

.PHONY: patch-save
patch-save: ## Write that tree's commits back to patches/
	@build/patches.sh save

.PHONY: rebase
rebase: ## Carry a series to another release (FROM=1.38 TO=v1.38.0)
	@K8S='$(FROM)' build/rebase.sh '$(TO)'
