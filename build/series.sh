#!/usr/bin/env bash
# Writes a release's self-contained series to _output/series: a generated patch
# that adds the manager and the wire API, then the patches of patches/, each with
# the files that it takes from the overlay.

source "$(dirname "$0")/lib.sh"

manager=pkg/kubelet/cm/resourcemanager
api=pkg/kubelet/apis/resourceplugin

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/$(dirname $manager)" "$work/$(dirname $api)"
cp -r "$root/$manager" "$work/$manager"
cp -r "$root/staging/resourceplugin/api" "$work/$api"

# Upstream does not vendor rapid, so the tests that use it stay behind.
grep -rlZ '"pgregory.net/rapid"' "$work" | xargs -0r rm || true
while IFS= read -r -d '' file; do
	# Only import lines: generated descriptors hold the old path behind its length.
	sed -E \
		-e "s#^(\s*(import )?(\w+ )?|option go_package = )\"$module/staging/resourceplugin/api/#\1\"k8s.io/kubernetes/$api/#" \
		-e "s#^(\s*(import )?(\w+ )?)\"$module/$manager#\1\"k8s.io/kubernetes/$manager#" \
		"$file" | cat "$root/build/boilerplate.txt" - >"$work/.file"
	mv "$work/.file" "$file"
done < <(find "$work" \( -name '*.go' -o -name '*.proto' \) -print0)
"$(go env GOROOT)/bin/gofmt" -w "$work/pkg"

plain_git -C "$work" init -q
plain_git -C "$work" add -A
plain_git -C "$work" commit -q --date=$patch_date -F - <<MESSAGE
resource-plugins: Add the resource manager and its wire API

New packages only. Nothing uses them until the patches that follow.
This patch is generated: make changes in the project instead.

Origin: vendor, https://$module
Forwarded: no
MESSAGE

# with_new_files prints the stored patch $1 as a whole one.
with_new_files() {
	local stored=$root/patches/$1 diff=$work/.git/whole.diff file
	for file in $(new_files "$stored"); do
		[[ -f $overlay/$file ]] || die "patches/$1 adds patches/_overlay/$file, which does not exist"
		install -Dm644 "$overlay/$file" "$work/${file#*/}"
		plain_git -C "$work" add "${file#*/}"
	done
	{
		sed -n '/^diff --git /,$p' "$stored"
		plain_git -C "$work" diff --cached
	} >"$diff"
	plain_git -C "$work" reset -q
	patch_header "$stored"
	echo ---
	plain_git -C "$work" apply --stat --summary "$diff" || die "patches/$1 is empty or malformed"
	echo
	cat "$diff"
}

unused=$(comm -23 <(find "$overlay" -name '*.go' -printf '%P\n' | sort) <(new_files "$root"/patches/*/*.patch | sort -u))
[[ -z $unused ]] || die "no patch has a 'New-File:' trailer for these files of patches/_overlay:
$unused"

rm -rf "$series_dir"
mkdir -p "$series_dir"
format_patch "$work" --root >"$series_dir/0001-add-resource-manager.patch"
number=1
for entry in $(series_entries); do
	[[ -f $root/patches/$entry ]] || die "patches/$minor/series lists $entry, which does not exist"
	((++number))
	with_new_files "$entry" >"$series_dir/$(printf %04d $number)-$(basename "$entry")"
done
