CRDS := $(OUTPUT)/crds

# The CRDs belong to their own projects, so they are taken from those modules.
module-dir = $$(go mod download $(1) && go list -m -f '{{.Dir}}' $(1))

.PHONY: crds
crds: ## Copy the CRDs of the objects that the reporter publishes into _output/crds
	@install -D -m 644 "$(call module-dir,github.com/k8stopologyawareschedwg/noderesourcetopology-api)/manifests/crd.yaml" \
		$(CRDS)/noderesourcetopologies.yaml
	@install -D -m 644 "$(call module-dir,github.com/kubewharf/katalyst-api)/config/crd/bases/node.katalyst.kubewharf.io_customnoderesources.yaml" \
		$(CRDS)/customnoderesources.yaml

CHART := deploy/chart
MANIFESTS := deploy/manifests.yaml
HELM := build/deploy/helm.sh
PROMTOOL := build/deploy/promtool.sh
# Fixed, since each Helm assumes a different one.
CHART_FLAGS := --kube-version 1.37.0 --namespace kube-system

# Helm's releases differ in the blank lines that they leave.
render-chart = { echo '\# Rendered from $(CHART) with its default values by `make manifests`. Do not edit.'; \
	$(HELM) template resource-plugins $(CHART) $(CHART_FLAGS) | grep -v '^$$'; }

.PHONY: manifests
manifests: ## Render the Helm chart into deploy/manifests.yaml
	@mkdir -p $(OUTPUT)
	@$(render-chart) >$(OUTPUT)/manifests.yaml
	cp $(OUTPUT)/manifests.yaml $(MANIFESTS)

.PHONY: verify-deploy
verify-deploy:
	$(HELM) lint --quiet --strict $(CHART) $(CHART_FLAGS)
	$(HELM) lint --quiet --strict $(CHART) $(CHART_FLAGS) --values deploy/examples/values.yaml
	$(HELM) lint --quiet --strict $(CHART) $(CHART_FLAGS) --values deploy/examples/values-disk.yaml
	$(HELM) lint --quiet --strict $(CHART) $(CHART_FLAGS) --set alerts.enabled=true,plugins.metricsPort=9464,plugins.probes=false
	$(PROMTOOL) check rules $(CHART)/alerts.yaml
	$(PROMTOOL) test rules deploy/alerts_test.yaml
	@$(render-chart) | diff -u $(MANIFESTS) - || { echo "$(MANIFESTS) is out of date: run make manifests" >&2; exit 1; }

IMAGES := $(OUTPUT)/images
IMAGE_REGISTRY ?= localhost/kubelet-resource-plugins
IMAGE_TAG ?= $(shell sed -n 's/^appVersion: //p' $(CHART)/Chart.yaml)
IMAGE_ARCH ?= $(shell go env GOARCH)

# Packs the programs $(1) into an image that is named after the first.
pack-image = go -C build/tools/images run . -arch $(IMAGE_ARCH) -license $(CURDIR)/LICENSE \
	-name $(IMAGE_REGISTRY)/$(firstword $(1)):$(IMAGE_TAG) -o $(IMAGES)/$(firstword $(1))-$(IMAGE_ARCH).tar \
	$(addprefix $(IMAGES)/$(IMAGE_ARCH)/,$(1))

.PHONY: images
images: ## Write OCI archives to _output/images (IMAGE_REGISTRY, IMAGE_TAG, IMAGE_ARCH)
	GOOS=linux GOARCH=$(IMAGE_ARCH) go build -ldflags '-s -w' -o $(IMAGES)/$(IMAGE_ARCH)/ \
		./cmd/numa-plugins ./cmd/topology-reporter ./cmd/resourcectl
	$(call pack-image,numa-plugins)
	$(call pack-image,topology-reporter resourcectl)

node-specs: crds images
