#!/usr/bin/env bash
# Checks that the series applies, stays small, and adds only clean code that
# upstream can build. $1 is golangci-lint.

source "$(dirname "$0")/lib.sh"

# Every edited upstream line costs vendors at each rebase.
max_files=14
max_lines=100

# git am applies no hunk with fuzz.
"$root/build/tree.sh"
changes() { plain_git -C "$tree" diff "$@"; }

generated=(':!*zz_generated*' ':!test/compatibility_lifecycle' ':!api/api-rules')
read -r files lines < <(changes --numstat --diff-filter=a upstream HEAD -- "${generated[@]}" | awk '{ lines += $1 + $2 } END { print NR, lines + 0 }')
echo "Kubernetes $release: $files upstream files and $lines lines edited by hand (limits: $max_files and $max_lines)"
((files <= max_files && lines <= max_lines)) || die "the patches edit too much of upstream; move code into new files"
[[ -z $(changes --name-only upstream HEAD -- vendor go.mod go.sum) ]] || die "the patches change vendor/, go.mod or go.sum"

# A checkout vendors the packages that upstream imports, and those that they do. Its staging modules are whole.
import_line='(import|\s)\s*(\w+ )?"([a-z0-9.]+\.[a-z]+/[^" ]+)"$'
upstream_imports=$(plain_git -C "$tree" grep -hE "^$import_line" upstream -- '*.go' | sed -E "s#^$import_line#\3#" | sort -u)
our_imports=$(changes upstream HEAD -- '*.go' | sed -nE "s#^\+$import_line#\3#p" | sort -u |
	grep -vE '^k8s.io/(kubernetes|kubelet|api|apimachinery|apiserver|client-go|component-[a-z]+|cri-[a-z]+)/')
mapfile -t shared_imports < <(comm -12 <(echo "$our_imports") <(echo "$upstream_imports"))
missing=$(comm -23 <(echo "$our_imports") <(tree_go go list -deps "${shared_imports[@]}" | sort -u))
[[ -z $missing ]] || die "the patches import packages that upstream does not, and so may not vendor: $missing"

# The first patch is the project's own packages, which make lint covers.
own=$(plain_git -C "$tree" rev-list --reverse upstream..HEAD | sed -n 1p)
mapfile -t packages < <(changes --name-only --diff-filter=A "$own" HEAD -- '*.go' | xargs -n1 dirname | sort -u | sed 's#^#./#')
# The patches add no tests here, and staticcheck would analyse all of Kubernetes first. govet stands in for go vet.
tree_go "$1" run --config "$root/.golangci.yaml" --tests=false --disable staticcheck --new-from-rev "$own" "${packages[@]}"
