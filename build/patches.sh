#!/usr/bin/env bash
# "open" makes a git tree with one commit for each patch of the series, and
# "save" writes its commits back to patches/, and their new files to the overlay.

source "$(dirname "$0")/lib.sh"

edit=$output/edit/$release

open() {
	[[ ! -e $edit ]] || die "$edit is already open: save it with 'make patch-save', or delete it"
	# A series that does not apply is what one opens a tree to mend.
	use_tree 2>/dev/null || unpacked || use_tree
	plain_git -c advice.detachedHead=false clone -q --branch upstream "$tree" "$edit"
	plain_git -C "$edit" switch -qc series
	# Go's tools reorder this file, which is no change to save.
	plain_git -C "$edit" update-index --assume-unchanged go.sum
	# The generated patch is left out, since save makes it anew.
	local patch patches=()
	for patch in "$series_dir"/*.patch; do
		[[ $patch == *-generated.patch ]] || patches+=("$patch")
	done
	plain_git -C "$edit" am -q --keep --whitespace=nowarn "${patches[0]}"
	plain_git -C "$edit" tag base
	if ((${#patches[@]} > 1)) && ! plain_git -C "$edit" am -q --keep --reject "${patches[@]:1}" &>/dev/null; then
		die "$(sed -n 's/^Patch-File: //p' "$edit/.git/rebase-apply/msg") does not apply to Kubernetes $release. In $edit, apply these hunks by hand:
$(plain_git -C "$edit" ls-files --others '*.rej' | sed 's/^/  /')
Next: delete those files and run 'git add -A && git am --continue', then 'make patch-save K8S=$release'."
	fi
	echo "Edit the commits after the tag 'base' in $edit, then run: make patch-save K8S=$release"
}

# commit_diff is git diff for the commit $1 of the open tree.
commit_diff() { plain_git -C "$edit" diff --no-renames "${@:2}" "$1^" "$1"; }

# overlay_files says where the files that the commit $1 adds are kept: where its
# trailers say, or else in the overlay's folder $2.
overlay_files() {
	local path file folder
	for path in $(commit_diff "$1" --name-only --diff-filter=A); do
		folder=$2
		for file in $(format_patch "$edit" "$1" | new_files); do
			[[ ${file#*/} != "$path" ]] || folder=${file%%/*}
		done
		echo "$folder/$path"
	done
}

# write_patch writes the commit $1 of the open tree to the file $2 of patches/, and its new files to the overlay.
write_patch() {
	local stored=$root/patches/$2 written=$edit/.git/written.patch file
	{
		format_patch "$edit" "$1" | patch_header | grep -v '^New-File:'
		overlay_files "$1" "${2%/*}" | sed 's/^/New-File: /'
		echo ---
		commit_diff "$1" --diff-filter=a
	} >"$written"
	for file in $(new_files "$written"); do
		plain_git -C "$edit" show "$1:${file#*/}" | install -Dm644 /dev/stdin "$overlay/$file"
	done
	# A patch lands on other lines in each release, which is no reason to rewrite it.
	cmp -s <(without_positions <"$written") <(without_positions 2>/dev/null <"$stored") || cp "$written" "$stored"
}

# regenerate writes the generated patch, and leaves the open tree as it was.
regenerate() {
	echo "Running upstream's generators"
	trap "plain_git -C ${edit@Q} reset -q --hard $(plain_git -C "$edit" rev-parse HEAD)" EXIT
	"$root/build/regenerate.sh" "$edit"
	plain_git -C "$edit" commit -qa --date=$patch_date -F - <<-MESSAGE
		resource-plugins: Update generated files

		Conversion, deep copies, OpenAPI definitions, API rule exceptions and feature
		lists. A full checkout can drop this patch and run instead:

		  UPDATE_API_KNOWN_VIOLATIONS=true hack/update-codegen.sh
		  hack/update-featuregates.sh

		Origin: vendor, https://$module
		Forwarded: not-needed
		Patch-File: $generated_patch
	MESSAGE
	write_patch HEAD "$generated_patch"
}

save() {
	[[ -d $edit/.git ]] || die "no tree is open: run 'make patch-open K8S=$release' first"
	[[ -z $(plain_git -C "$edit" status --porcelain) && ! -d $edit/.git/rebase-apply && ! -d $edit/.git/rebase-merge ]] ||
		die "commit the changes in $edit, and finish any am or rebase there, first"
	local commit entry entries=() added_before
	added_before=$(new_files "$root"/patches/*/*.patch | sort -u)
	for commit in $(plain_git -C "$edit" rev-list --reverse base..HEAD); do
		entry=$(plain_git -C "$edit" log -1 --format='%(trailers:key=Patch-File,valueonly)' "$commit")
		[[ $entry =~ ^(common|$minor)/[a-z0-9-]+\.patch$ && $entry != *[-/]generated.patch && " ${entries[*]} " != *" $entry "* ]] ||
			die "'$(plain_git -C "$edit" log -1 --format=%s "$commit")' needs a trailer of its own, such as 'Patch-File: $minor/name.patch' or 'Patch-File: common/name.patch'"
		entries+=("$entry")
		write_patch "$commit" "$entry"
	done
	# A file that was renamed or deleted leaves the overlay, unless another minor still adds it.
	comm -23 <(echo "$added_before") <(new_files "$root"/patches/*/*.patch | sort -u) | (cd "$overlay" && xargs -r rm -f)
	regenerate
	entries+=("$generated_patch")
	printf '%s\n' "${entries[@]}" >"$root/patches/$minor/series"
	echo "Wrote ${#entries[@]} patches. Delete $edit when you are done with it."
}

case ${1:-} in
open | save) "$1" ;;
*) die "usage: $0 open|save" ;;
esac
