CRDS := $(OUTPUT)/crds

# The CRDs belong to their own projects, so they are taken from those modules.
module-dir = $$(go mod download $(1) && go list -m -f '{{.Dir}}' $(1))

.PHONY: crds
crds: ## Copy the CRDs of the objects that the reporter publishes into _output/crds
	@install -D -m 644 "$(call module-dir,github.com/k8stopologyawareschedwg/noderesourcetopology-api)/manifests/crd.yaml" \
		$(CRDS)/noderesourcetopologies.yaml
	@install -D -m 644 "$(call module-dir,github.com/kubewharf/katalyst-api)/config/crd/bases/node.katalyst.kubewharf.io_customnoderesources.yaml" \
		$(CRDS)/customnoderesources.yaml
