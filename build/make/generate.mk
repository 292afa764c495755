API := $(CURDIR)/staging/resourceplugin/api
PROTOS := v1alpha1/api.proto extension/v1alpha1/api.proto podresources/v1alpha1/api.proto

.PHONY: generate
generate: ## Regenerate the wire API from its .proto files
	go -C build/tools/protogen run . $(API) $(API) $(PROTOS)

.PHONY: verify-generated
verify-generated:
	rm -rf $(OUTPUT)/generated
	go -C build/tools/protogen run . $(API) $(OUTPUT)/generated $(PROTOS)
	@cd $(OUTPUT)/generated && for file in $$(find . -type f); do \
		cmp -s $$file $(API)/$$file || { echo "$(API)/$$file is out of date: run make generate" >&2; exit 1; }; \
	done
