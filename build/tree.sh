#!/usr/bin/env bash
# Applies a release's series to a copy of upstream's source in _output/src.
# The copy is a git repository in which the tag "upstream" is the unpatched release.

source "$(dirname "$0")/lib.sh"

staging_release=v0.${release#v1.}

# download prints the folder of a module version, which go.sum verifies if it lists it.
download() {
	local -x GOTOOLCHAIN=$toolchain
	# Without -json, Go prints why: no such release, or one that needs a newer Go.
	go -C "$root" mod download "$1" || die "cannot download $1"
	go -C "$root" mod download -json "$1" | sed -nE 's/^\s*"Dir": "(.*)",$/\1/p' | grep .
}

unpack() {
	echo "Unpacking Kubernetes $release"
	local kubernetes kubelet
	kubernetes=$(download "k8s.io/kubernetes@$release")
	kubelet=$(download "k8s.io/kubelet@$staging_release")
	rm -rf "$tree" "$tree.applied"
	mkdir -p "$(dirname "$tree")"
	cp -r --no-preserve=mode "$kubernetes" "$tree"
	# The module leaves out staging/. The one part that we edit goes where a checkout has it.
	mkdir -p "$tree/staging/src/k8s.io"
	cp -r --no-preserve=mode "$kubelet" "$tree/staging/src/k8s.io/kubelet"
	# Upstream's own dependencies, with the other staging modules at their published versions.
	sed -i -E -e "s#^(\s*k8s\.io/\S+) v0\.0\.0\$#\1 $staging_release#" \
		-e "\#k8s.io/kubelet =>#! s#=> \./staging/src/(\S+)#=> \1 $staging_release#" "$tree/go.mod"
	sort -uo "$tree/go.sum" "$tree/go.sum" "$root/go.sum"
	plain_git -C "$tree" init -q
	plain_git -C "$tree" -c core.compression=0 add -Af
	plain_git -C "$tree" commit -qm "Kubernetes $release"
	plain_git -C "$tree" tag upstream
}

unpacked || unpack
[[ ${1:-} != --unpack-only ]] || exit 0
"$root/build/series.sh"

digest=$(cat "$series_dir"/*.patch | sha256sum)
[[ $(cat "$tree.applied" 2>/dev/null) != "$digest" || -n $(tree_edits) ]] || exit 0
rm -rf "$tree.applied" "$tree/.git/rebase-apply"
plain_git -C "$tree" checkout -qf --detach upstream
for patch in "$series_dir"/*.patch; do
	plain_git -C "$tree" am -q --keep --whitespace=nowarn "$patch" 2>"$tree.log" >/dev/null ||
		die "$(basename "$patch") does not apply to Kubernetes $release:
$(sed -n 's/^error: /  /p' "$tree.log")
Next: run 'make patch-open K8S=$release', which stops at this patch and says how to go on."
done
echo "$digest" >"$tree.applied"
