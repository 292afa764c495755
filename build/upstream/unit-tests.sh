#!/usr/bin/env bash
# Runs, in the patched tree, the unit tests of every package that the series adds or edits.

source "$(dirname "$0")/../lib.sh"

use_tree
mapfile -t packages < <(changes --name-only upstream HEAD -- '*.go' ':!test' | xargs -n1 dirname | sort -u |
	sed -e 's#^staging/src/##;t' -e 's#^#./#')
skip=
if [[ ! -f /sys/fs/cgroup/cgroup.controllers ]]; then
	# It panics there, and takes its package's other tests along.
	skip='^TestCgroupCommonToResources$'
	echo "Leaving out upstream's $skip, which 1.38 added and which needs a host with cgroup v2"
fi
# The configuration's round trips and fixtures are in packages that we do not edit.
tree_go go test -vet=off -ldflags '-s -w' -skip "$skip" "${packages[@]}" ./pkg/kubelet/apis/config/...

echo "Type-checking upstream's node suite, with the spec that the series adds"
typecheck -platform linux/amd64 ./test/e2e_node
