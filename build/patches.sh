#!/usr/bin/env bash
# "open" makes a git tree with one commit for each patch of the series, and
# "save" writes its commits back to patches/.

source "$(dirname "$0")/lib.sh"

edit=$output/edit/$release

open() {
	[[ ! -e $edit ]] || die "$edit is already open: save it with 'make patch-save', or delete it"
	# A series that does not apply is what one opens a tree to mend.
	"$root/build/tree.sh" 2>/dev/null || unpacked || "$root/build/tree.sh"
	plain_git -c advice.detachedHead=false clone -q --branch upstream "$tree" "$edit"
	plain_git -C "$edit" switch -qc series
	local patches=("$series_dir"/*.patch)
	plain_git -C "$edit" am -q --keep --whitespace=nowarn "${patches[0]}"
	plain_git -C "$edit" tag base
	if ((${#patches[@]} > 1)) && ! plain_git -C "$edit" am -q --keep --reject "${patches[@]:1}"; then
		die "a patch does not apply to Kubernetes $release. In $edit, apply the hunks in the .rej files by hand,
delete those files, and run 'git add -A && git am --continue'. Then run 'make patch-save K8S=$release'."
	fi
	echo "Edit the commits after the tag 'base' in $edit, then run: make patch-save K8S=$release"
}

without_positions() { grep -vE '^(index |@@ )'; }

save() {
	[[ -d $edit/.git ]] || die "no tree is open: run 'make patch-open K8S=$release' first"
	[[ -z $(plain_git -C "$edit" status --porcelain) && ! -d $edit/.git/rebase-apply && ! -d $edit/.git/rebase-merge ]] ||
		die "commit the changes in $edit, and finish any am or rebase there, first"
	local commit entry entries=()
	for commit in $(plain_git -C "$edit" rev-list --reverse base..HEAD); do
		entry=$(plain_git -C "$edit" log -1 --format='%(trailers:key=Patch-File,valueonly)' "$commit")
		[[ $entry =~ ^(common|$minor)/[a-z0-9-]+\.patch$ ]] ||
			die "'$(plain_git -C "$edit" log -1 --format=%s "$commit")' needs a trailer such as 'Patch-File: $minor/name.patch' or 'Patch-File: common/name.patch'"
		entries+=("$entry")
		# A common patch lands on other lines in each release, which is no reason to rewrite it.
		if ! cmp -s <(format_patch "$edit" "$commit" | without_positions) <(without_positions 2>/dev/null <"$root/patches/$entry"); then
			format_patch "$edit" "$commit" >"$root/patches/$entry"
		fi
	done
	printf '%s\n' "${entries[@]}" >"$root/patches/$minor/series"
	echo "Wrote ${#entries[@]} patches. Delete $edit when you are done with it."
}

case ${1:-} in
open | save) "$1" ;;
*) die "usage: $0 open|save" ;;
esac
