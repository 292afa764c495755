#!/usr/bin/env bash
# Builds what upstream's node suite runs into $1/programs: the suite itself, from
# the patched tree, an unpatched kubelet, and the programs of its images.

source "$(dirname "$0")/../lib.sh"

out=$1/programs
use_tree
mkdir -p "$out"
ldflags="-s -w -X k8s.io/component-base/version.gitVersion=$release"

echo "==> Building upstream's node suite (about 10 minutes the first time)"
tree_go go test -c -vet=off -ldflags "$ldflags" -o "$out/e2e_node.test" ./test/e2e_node
tree_go go build -ldflags "$ldflags" -o "$out/agnhost" ./test/images/agnhost
tree_go go build -ldflags "$ldflags" -o "$out/nnp" ./test/images/nonewprivs
cp "$tree"/test/images/agnhost/porter/localhost.{crt,key} "$out"
gcc -static -Os -o "$out/pause" "$tree/build/pause/linux/pause.c"

# The project's own module shares most of this build with the API server's.
if [[ $(go -C "$root" list -m -f '{{.Version}}' k8s.io/kubernetes) == "$release" ]]; then
	make -C "$root" --no-print-directory testbed-unpatched
	cp "$output/testbed/programs/kubelet-unpatched" "$out"
else
	echo "==> Building the unpatched kubelet"
	unpatched=$(mktemp -d)
	trap 'rm -rf "$unpatched"' EXIT
	plain_git -C "$tree" archive upstream | tar -xC "$unpatched"
	tree=$unpatched tree_go go build -ldflags "$ldflags" -o "$out/kubelet-unpatched" ./cmd/kubelet
fi
