#!/usr/bin/env bash
# Prints what upstream has changed beneath the series, between the tags old-upstream
# and upstream of the git tree $1. patches/depends-on says what to look at.

source "$(dirname "$0")/../lib.sh"

tree=$1
entries() { sed -E '/^[[:space:]]*(#|$)/d' "$root/patches/depends-on"; }

echo
echo "Changed files that the manager depends on. Read them with: git -C $tree diff old-upstream upstream -- FILE"
mapfile -t paths < <(entries | cut -d' ' -f1 | sort -u)
changes --stat=140 old-upstream upstream -- "${paths[@]}" ':!*_test.go'

# declaration prints the type $3 of the file $2 at the tag $1, without its comments.
declaration() { plain_git -C "$tree" show "$1:$2" 2>/dev/null | sed -nE "/^type $3 (interface|struct)/,/^}/{/^\s*(\/\/|$)/d;s/\s+/ /g;p}"; }

echo
echo "Changed types that the series wraps, implements or reads:"
entries | while read -r file types; do
	for type in $types; do
		difference=$(diff <(declaration old-upstream "$file" "$type") <(declaration upstream "$file" "$type") | sed -n 's/^</  -/p;s/^>/  +/p' || true)
		[[ -z $difference ]] || printf '%s in %s\n%s\n' "$type" "$file" "$difference"
	done
done

# gates lists the feature gates that the kubelet's code names at the tag $1.
gates() { plain_git -C "$tree" grep -ohE 'Enabled\(\w*features\.\w+' "$1" -- pkg/kubelet cmd/kubelet ':!*_test.go' | sed 's/.*\.//' | sort -u; }

echo
echo "Feature gates that are new to the kubelet:"
comm -13 <(gates old-upstream) <(gates upstream) | sed 's/^/  /'
echo
