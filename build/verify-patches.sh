#!/usr/bin/env bash
# The checks of verify-series.sh, and the slower ones: other platforms, generated
# files and lint. $1 is golangci-lint.

source "$(dirname "$0")/lib.sh"

use_tree

# The lint below compiles for this machine's platform.
"$root/build/verify-series.sh" windows/amd64,linux/ppc64le,linux/s390x

# Whatever this changes, the next use of the tree puts back.
"$root/build/regenerate.sh" "$tree"
stale=$(tree_edits)
[[ -z $stale ]] || die "patches/$generated_patch is out of date for Kubernetes $release:
$stale
Next: run 'make patch-open patch-save K8S=$release'."

# The first patch is the project's own packages, which make lint covers.
own=$(plain_git -C "$tree" rev-list --reverse upstream..HEAD | sed -n 1p)
mapfile -t packages < <(changes --name-only --diff-filter=A "$own" HEAD -- '*.go' ':!*_test.go' | xargs -n1 dirname | sort -u | sed 's#^#./#')
# staticcheck would analyse all of Kubernetes first. govet stands in for go vet.
tree_go "$1" run --config "$root/.golangci.yaml" --tests=false --disable staticcheck --new-from-rev "$own" "${packages[@]}"
