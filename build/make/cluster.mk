CLUSTER_TOOLS := $(addprefix $(TESTBED)/bin/,kubeadm kubectl kube-controller-manager kube-scheduler)
CLUSTER_SPECS := $(TESTBED)/bin/cluster.test
# kubeadm reads the two numbers, and the others refuse a version that they take for an old one.
CLUSTER_LDFLAGS = $(UPSTREAM_LDFLAGS) $(foreach setting,gitMajor=1 gitMinor=$(word 2,$(subst ., ,$(UPSTREAM_VERSION))),-X k8s.io/component-base/version.$(setting))

$(CLUSTER_TOOLS) &: build/tools/cluster/go.mod build/tools/cluster/kube-scheduler/main.go
	@echo '==> Building kubeadm, kubectl, the controller manager and the scheduler (about 6 minutes the first time)'
	go -C build/tools/cluster build -ldflags '$(CLUSTER_LDFLAGS)' -o $(TESTBED)/bin/ tool ./kube-scheduler
	@touch $(CLUSTER_TOOLS)

$(TESTBED)/systemd-root.tar: build/testbed/systemd.sh $(shell find build/testbed/systemd-root -type f) | testbed-system
	@build/testbed/as-root.sh env "PATH=$$PATH" build/testbed/systemd.sh $@

# The specs install the first package, and upgrade to the second.
cluster-package-%:
	@VERSION_SUFFIX=+cluster.$* build/dist.sh deb $(TESTBED)/packages/$*

.PHONY: cluster-parts
cluster-parts: testbed testbed-unpatched kubelet device-drivers images crds $(CLUSTER_TOOLS) $(TESTBED)/systemd-root.tar cluster-package-1
	@# The manual's commands run under sudo, with a PATH of their own. The user's may have the old link in it.
	@rm -f $(TESTBED)/bin/helm
	@$(HELM) version >/dev/null && ln -sfn "$$(command -v helm || echo $(OUTPUT)/tools/helm/bin/helm)" $(TESTBED)/bin/helm

.PHONY: cluster
cluster: cluster-parts ## Bring up a kubeadm cluster with a systemd worker, until Ctrl-C
	go build -ldflags '-s -w' -o $(TESTBED)/bin/cluster-up ./test/e2e_node/cluster/up
	@build/testbed/as-root.sh $(TESTBED)/bin/cluster-up

.PHONY: cluster-specs
cluster-specs: cluster-parts $(TESTBED)/bin/ginkgo
	go test -c -tags e2e -vet=off -ldflags '-s -w' -o $(CLUSTER_SPECS) ./test/e2e_node/cluster

.PHONY: test-cluster
test-cluster: cluster-specs cluster-package-2 ## Run the cluster specs (FOCUS=regexp, LABELS=procedures)
	$(GINKGO) --timeout=90m --focus="$$FOCUS" --label-filter="$$LABELS" $(CLUSTER_SPECS)

.PHONY: test-cluster-short
test-cluster-short: cluster-specs ## Run the few cluster specs that CI runs
	$(GINKGO) --timeout=30m --label-filter=short $(CLUSTER_SPECS)
