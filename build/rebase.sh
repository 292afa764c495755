#!/usr/bin/env bash
# Carries the series of the release in K8S to the release $1 by three-way merge. After a
# conflict, the same command goes on. It ends with what upstream has changed beneath us.

source "$(dirname "$0")/lib.sh"

from_minor=$minor from_release=$release from_tree=$tree
[[ ${1:-} =~ $release_form && -n ${BASH_REMATCH[2]} ]] || die "TO=${1:-} must be a release, such as v1.38.1 or v1.39.0-beta.0"
to_minor=${BASH_REMATCH[1]} to_release=v${1#v}
[[ $to_release != "$from_release" ]] || die "the series of $from_minor is already for $to_release"
folder=$root/patches/$to_minor
edit=$output/edit/$to_release
again="make rebase FROM=$K8S TO=$to_release"

# name_toolchain writes down the Go that upstream builds with, if ours is too old for it.
name_toolchain() {
	local needed source
	needed=$(GOTOOLCHAIN=local go -C "$root" mod download "k8s.io/kubernetes@$to_release" 2>&1 | sed -nE 's/.*requires go >= ([0-9.]+).*/\1/p' || true)
	[[ -n $needed ]] || return 0
	source=$(GOTOOLCHAIN=go$needed go -C "$root" mod download -json "k8s.io/kubernetes@$to_release" | sed -nE 's/^\s*"Dir": "(.*)",$/\1/p')
	echo "go$(<"$source/.go-version")" >"$folder/toolchain"
}

begin() {
	[[ $to_minor == "$from_minor" || ! -e $folder ]] || die "patches/$to_minor exists: use FROM=$to_minor, or delete it"
	use_tree
	if [[ ! -e $folder ]]; then
		mkdir "$folder"
		trap "rm -r ${folder@Q}" EXIT
		: >"$folder/series"
	fi
	name_toolchain
	K8S=$to_release "$root/build/tree.sh" --unpack-only
	plain_git -c advice.detachedHead=false clone -q --branch upstream "$output/src/$to_release" "$edit"
	trap - EXIT
	plain_git -C "$edit" update-index --assume-unchanged go.sum
	plain_git -C "$edit" fetch -q --no-tags "$from_tree" upstream:refs/tags/old-upstream HEAD:refs/tags/old-series
	# The generated patch, which is last, is made anew.
	plain_git -C "$edit" switch -qc series
	plain_git -C "$edit" cherry-pick old-upstream..old-series^ &>/dev/null || true
}

stop_at_conflict() {
	[[ -e $edit/.git/sequencer || -e $edit/.git/CHERRY_PICK_HEAD ]] || return 0
	die "$(plain_git -C "$edit" log -1 --format='%(trailers:key=Patch-File,valueonly)' CHERRY_PICK_HEAD) conflicts with Kubernetes $to_release, in $edit:
$(plain_git -C "$edit" diff --name-only --diff-filter=U | sed 's/^/  /')
Next: settle the marked lines, 'git add' those files, and run '$again' again."
}

# own_patch prints the file for the commit $1. A common patch stays common if it still applies as it is stored.
own_patch() {
	local entry
	entry=$(plain_git -C "$edit" log -1 --format='%(trailers:key=Patch-File,valueonly)' "$1")
	if [[ $entry == common/* ]] && cmp -s <(plain_git -C "$edit" diff --no-renames --diff-filter=a "$1^" "$1" | without_positions) \
		<(sed -n '/^diff --git /,$p' "$root/patches/$entry" | without_positions); then
		echo "$entry"
	else
		echo "$to_minor/${entry#*/}"
	fi
}

# retarget writes the commits again, with trailers that name their new files.
retarget() {
	local commit head
	head=$(plain_git -C "$edit" rev-list --reverse upstream..HEAD | sed -n 1p)
	plain_git -C "$edit" tag -f base "$head" >/dev/null
	for commit in $(plain_git -C "$edit" rev-list --reverse base..HEAD); do
		head=$(plain_git -C "$edit" log -1 --format=%B "$commit" | sed "s#^Patch-File: .*#Patch-File: $(own_patch "$commit")#" | sed '${/^$/d}' |
			GIT_AUTHOR_DATE=$patch_date plain_git -C "$edit" commit-tree -p "$head" "$commit^{tree}")
	done
	plain_git -C "$edit" reset -q --hard "$head"
}

if [[ ! -e $edit ]]; then
	begin
elif ! plain_git -C "$edit" rev-parse -q --verify old-series >/dev/null; then
	die "$edit is already open: save it with 'make patch-save', or delete it"
elif [[ -z $(plain_git -C "$edit" diff --name-only --diff-filter=U) ]]; then
	GIT_EDITOR=true plain_git -C "$edit" cherry-pick --continue &>/dev/null || true
fi
stop_at_conflict
retarget
echo "$to_release" >"$folder/release"
K8S=$to_release "$root/build/patches.sh" save
"$root/build/upstream/report.sh" "$edit"
echo "Next: make verify-patches test-upstream-unit test-node K8S=$to_minor"
