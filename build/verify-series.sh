#!/usr/bin/env bash
# Checks, without compiling a kubelet, that a release's series applies, stays
# small, and has only code that upstream's checkout can build for the platforms in $1.

source "$(dirname "$0")/lib.sh"

# Every edited upstream line costs vendors at each rebase.
max_files=14
max_lines=100

# git am applies no hunk with fuzz.
use_tree

generated=(':!*zz_generated*' ':!test/compatibility_lifecycle' ':!api/api-rules')
read -r files lines < <(changes --numstat --diff-filter=a upstream HEAD -- "${generated[@]}" | awk '{ lines += $1 + $2 } END { print NR, lines + 0 }')
echo "Kubernetes $release: $files upstream files and $lines lines edited by hand (limits: $max_files and $max_lines)"
((files <= max_files && lines <= max_lines)) || die "the patches edit too much of upstream; move code into new files"
[[ -z $(changes --name-only upstream HEAD -- vendor go.mod go.sum) ]] || die "the patches change vendor/, go.mod or go.sum"

# A checkout vendors only the packages that it uses. The module leaves out
# staging, so the imports of its packages are asked of Go: only they are replaced.
import_line='(import|\s)\s*(\w+ )?"([a-z0-9.]+\.[a-z]+/[^" ]+)"$'
upstream_imports=$({
	plain_git -C "$tree" grep -hE "^$import_line" upstream -- '*.go' | sed -E "s#^$import_line#\3#"
	tree_go go list -deps -f '{{if and .Module .Module.Replace}}{{.ImportPath}} {{join .Imports " "}}{{end}}' ./cmd/kubelet | tr ' ' '\n'
} | sort -u)
our_imports=$(changes upstream HEAD -- '*.go' | sed -nE "s#^\+$import_line#\3#p" | grep -v '^k8s.io/kubernetes/' | sort -u)
missing=$(comm -23 <(echo "$our_imports") <(echo "$upstream_imports"))
[[ -z $missing ]] || die "the patches import packages that upstream's own code does not: $missing"

typecheck -platform "${1:-linux/amd64}" -skip-test ./cmd/kubelet
