#!/usr/bin/env bash
# Builds the patched kubelet into the file that $1 names.

source "$(dirname "$0")/lib.sh"
source "$root/build/version.sh"

use_tree

date=$(date -u -d "@$epoch" +%Y-%m-%dT%H:%M:%SZ)
ldflags='-s -w'
for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
	for setting in gitVersion="$release$suffix" gitMajor=1 gitMinor="${minor#1.}" gitCommit="$commit" gitTreeState="$tree_state" buildDate="$date"; do
		ldflags+=" -X $package.$setting"
	done
done

echo "Building kubelet $release$suffix for $(go env GOARCH) (about 8 minutes on two cores the first time)"
total=$(tree_go go list -deps ./cmd/kubelet | wc -l)
# go build -v names each package that it has to compile.
tree_go go build -v -ldflags "$ldflags" -o "$1" ./cmd/kubelet 2>&1 | {
	compiled=0
	while IFS= read -r line; do
		if [[ $line == 'go: downloading '* ]]; then
			continue
		elif [[ $line == *[[:space:]]* ]]; then
			echo "$line"
		elif ((++compiled % 200 == 0)); then
			echo "  compiled $compiled of at most $total packages"
		fi
	done
}
