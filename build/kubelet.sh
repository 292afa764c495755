#!/usr/bin/env bash
# Builds the patched kubelet into the file that $1 names.

source "$(dirname "$0")/lib.sh"

"$root/build/tree.sh"

commit=$(git -C "$root" rev-parse HEAD 2>/dev/null || echo unknown)
tree_state=clean
[[ -z $(git -C "$root" status --porcelain 2>/dev/null) ]] || tree_state=dirty
suffix=${VERSION_SUFFIX:-+resource-plugins.${commit:0:12}}
[[ $suffix =~ ^[-+][0-9A-Za-z][-+.0-9A-Za-z]*$ ]] || die "VERSION_SUFFIX=$suffix must be a semantic version suffix, such as +vendor.1"
date=$(date -u -d "@${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || echo 0)}" +%Y-%m-%dT%H:%M:%SZ)

ldflags='-s -w'
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	for setting in gitVersion="$release$suffix" gitMajor=1 gitMinor="${minor#1.}" gitCommit="$commit" gitTreeState="$tree_state" buildDate="$date"; do
		ldflags+=" -X $package.$setting"
	done
done

echo "Building kubelet $release$suffix (about 8 minutes on two cores the first time)"
total=$(tree_go go list -deps ./cmd/kubelet | wc -l)
# go build -v names each package that it has to compile.
tree_go go build -v -ldflags "$ldflags" -o "$1" ./cmd/kubelet 2>&1 | {
	compiled=0
	while IFS= read -r line; do
		if [[ $line == *[[:space:]]* ]]; then
			echo "$line"
		elif ((++compiled % 200 == 0)); then
			echo "  compiled $compiled of at most $total packages"
		fi
	done
}
