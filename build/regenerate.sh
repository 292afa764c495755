#!/usr/bin/env bash
# Runs upstream's own generators, in the patched tree $1, on what the series changes.
# Upstream's hack/update-*.sh need a full checkout, which the Go module is not.

source "$(dirname "$0")/lib.sh"

tree=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

internal=./pkg/kubelet/apis/config
external=k8s.io/kubelet/config/v1beta1
header=(--go-header-file hack/boilerplate/boilerplate.generatego.txt)

generate() { tree_go go run "$@" >"$work/log" 2>&1 || die "$1 failed: $(<"$work/log")"; }

generate k8s.io/code-generator/cmd/deepcopy-gen "${header[@]}" --output-file zz_generated.deepcopy.go $internal $external
generate k8s.io/code-generator/cmd/conversion-gen "${header[@]}" --output-file zz_generated.conversion.go \
	--extra-peer-dirs k8s.io/kubernetes/pkg/apis/core,k8s.io/kubernetes/pkg/apis/core/v1,k8s.io/api/core/v1 $internal/v1beta1

# The OpenAPI file and the rule exceptions cover every API, so only our part of each is replaced.
generate k8s.io/kube-openapi/cmd/openapi-gen "${header[@]}" --output-dir "$work" --output-file openapi.go \
	--output-pkg k8s.io/kubernetes/pkg/generated/openapi --report-filename "$work/violations" $external \
	k8s.io/api/core/v1 k8s.io/apimachinery/pkg/apis/meta/v1 k8s.io/component-base/logs/api/v1 k8s.io/component-base/tracing/api/v1
schema='/^func schema_k8sio_kubelet_config_v1beta1_KubeletConfiguration(/'
sed -n "$schema,/^}/p" "$work/openapi.go" >"$work/schema"
[[ -s $work/schema ]] || die "openapi-gen wrote no schema for KubeletConfiguration"
openapi=$tree/pkg/generated/openapi/zz_generated.openapi.go
# The whole file has other names for its imports. The @ keeps a new name from being renamed again.
imports() { sed -nE '/^import \(/,/^\)/s/^\s*(\w+) "(.*)"$/\2 \1/p' "$1" | LC_ALL=C sort; }
LC_ALL=C join <(imports "$work/openapi.go") <(imports "$openapi") | while read -r _ ours theirs; do
	sed -i -E "s/\b$ours\.(\w+\{\})/$theirs@.\1/g" "$work/schema"
done
sed -i -E 's/@(\.\w+\{\})/\1/g' "$work/schema"
sed -i -e "$schema r $work/schema" -e "$schema,/^}/d" "$openapi"
exceptions=$tree/api/api-rules/violation_exceptions.list
{
	grep -vF ",$external," "$exceptions"
	grep -F ",$external," "$work/violations"
} | LC_ALL=C sort >"$work/exceptions"
cp "$work/exceptions" "$exceptions"

# The feature list is parsed from the files below pkg and staging, so those that declare gates are gathered there.
lists=test/compatibility_lifecycle/reference
mkdir -p "$work"/{pkg,staging,$lists}
tree_go go list -deps -f '{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}' ./cmd/kubelet |
	xargs -d '\n' awk '/VersionedSpecs/ { print FILENAME; nextfile }' |
	xargs -d '\n' cp --parents --no-preserve=mode -t "$work/staging"
cp "$tree/$lists/versioned_feature_list.yaml" "$work/$lists"
tree_go go build -o "$work/lifecycle" ./test/compatibility_lifecycle
(cd "$work" && ./lifecycle feature-gates update >/dev/null)
lost=$(comm -23 <(grep '^- name:' "$tree/$lists/versioned_feature_list.yaml" | sort) <(grep '^- name:' "$work/$lists/versioned_feature_list.yaml" | sort))
[[ -z $lost ]] || die "the kubelet imports no package that declares these gates; add theirs to $0: $lost"
cp "$work/$lists/versioned_feature_list.yaml" "$tree/$lists"
if [[ -f $tree/$lists/feature_list.md ]]; then
	generate ./cmd/genfeaturegates -output=$lists/feature_list.md
fi
