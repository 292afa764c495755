# Shared by the scripts that turn a Kubernetes release and its series into a kubelet.
# K8S picks a minor that has a folder in patches/, such as 1.37, or a release, such as v1.37.1 or v1.38.0-rc.0.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
output=$root/_output
module=github.com/kubeletresourceplugins/kubelet-resource-plugins

die() {
	echo "error: $*" >&2
	exit 1
}

release_form='^v?(1\.[0-9]+)(\.[0-9]+(-(alpha|beta|rc)\.[0-9]+)?)?$'
[[ ${K8S:-1.37} =~ $release_form ]] || die "K8S=$K8S must look like 1.37, v1.37.1 or v1.38.0-rc.0"
minor=${BASH_REMATCH[1]}
[[ -f $root/patches/$minor/series ]] ||
	die "there is no series for Kubernetes $minor; there is for $(cd "$root/patches" && echo 1.*). make rebase adds one"
release=${BASH_REMATCH[2]:+v$minor${BASH_REMATCH[2]}}
release=${release:-$(<"$root/patches/$minor/release")}

# A minor that needs a newer Go than the project does names it, and Go fetches it.
toolchain=$(cat "$root/patches/$minor/toolchain" 2>/dev/null || go env GOTOOLCHAIN)

# The files that patches add. Go's tools skip a folder whose name starts with an underscore.
overlay=$root/patches/_overlay
series_dir=$output/series/$release
tree=$output/src/$release
# The last patch of every series. make patch-save writes it.
generated_patch=$minor/generated.patch
# Patches carry a fixed date, so that rewriting one changes only what differs.
patch_date=2026-12-25T00:00:00Z

# plain_git ignores the user's configuration, so that every machine writes the same patches.
plain_git() {
	GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 git -c gc.auto=0 -c init.defaultBranch=main \
		-c user.name='kubelet-resource-plugins' -c user.email='kubelet-resource-plugins@localhost' "$@"
}

# format_patch prints one commit of the repository in $1, without the parts that change by themselves.
format_patch() {
	local repository=$1
	shift
	plain_git -C "$repository" format-patch --stdout --keep-subject --zero-commit --no-signature -1 "$@"
}

# series_entries lists the series' patches, relative to patches/.
series_entries() {
	sed -E '/^[[:space:]]*(#|$)/d' "$root/patches/$minor/series"
}

# patch_header prints a patch's mail headers and message, without the line that ends them.
patch_header() { sed '/^---$/,$d' "$@"; }

# without_positions drops the lines of a diff that say where in a release it lands.
without_positions() { sed -E '/^(index |@@ )/d'; }

# new_files lists the files that patches name in their trailers, relative to the overlay.
# The first folder of each says which minors share it, and the rest is its path in Kubernetes.
new_files() { sed -sn '1,/^---$/s/^New-File: *//p' "$@"; }

# unpacked succeeds if the tree holds a whole copy of upstream.
unpacked() { [[ -f $tree/.git/refs/tags/upstream ]]; }

# tree_go runs a Go tool in the patched tree.
tree_go() {
	(cd "$tree" && GOTOOLCHAIN=$toolchain GOWORK=off GOFLAGS="${GOFLAGS:-} -mod=mod" "$@")
}

# changes is git diff in the patched tree.
changes() { plain_git -C "$tree" diff "$@"; }

# tree_edits lists the files that differ from the series, but for those that Go keeps up by itself.
tree_edits() { changes --name-only HEAD -- ':!go.mod' ':!go.sum'; }

# typecheck runs upstream's checker, which works from source and so needs no build for each platform.
typecheck() { tree_go go run ./test/typecheck "$@" || die "the series does not type-check on Kubernetes $release"; }

# use_tree applies the series, and keeps other scripts out of the tree until this one ends.
use_tree() {
	[[ ${locked_tree:-} != "$tree" ]] || return 0
	mkdir -p "$(dirname "$tree")"
	exec 9>"$tree.lock"
	flock 9
	"$root/build/tree.sh" || return
	export locked_tree=$tree
}
