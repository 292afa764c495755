#!/usr/bin/env bash
# Builds one Kubernetes release's tarballs, packages and SBOMs into _output/dist/<release>,
# for the architectures in DIST_ARCHES. Nothing in them depends on the time, the user or the path.
# With the arguments "deb FOLDER" it builds only the amd64 .deb, into that folder.

source "$(dirname "$0")/lib.sh"
source "$root/build/version.sh"

export LC_ALL=C
umask 022
dist=$output/dist/$release
formats=deb,rpm
if [[ ${1:-} == deb ]]; then
	dist=$(realpath -m "$2") formats=deb DIST_ARCHES=amd64
fi
name=kubelet-resource-plugins-$release$suffix

# Package managers must see a later build as newer, which a commit's hash does not tell them.
package_release=${VERSION_SUFFIX:+${suffix:1}}
package_release=${package_release:-$(date -u -d "@$epoch" +%Y%m%d%H%M%S).g${commit:0:12}}
package_release=${package_release//-/.}

read -ra arches <<<"${DIST_ARCHES:-amd64 arm64}"
for arch in "${arches[@]}"; do
	[[ $arch == amd64 || $arch == arm64 ]] || die "DIST_ARCHES has $arch, and may only have amd64 and arm64"
done
# All programs of one release are built by one Go, whose licence they carry.
own_toolchain=$(go env GOTOOLCHAIN)
export GOTOOLCHAIN=$toolchain
[[ -f $(go env GOROOT)/LICENSE && -f $(go env GOROOT)/PATENTS ]] ||
	die "$(go env GOROOT) lacks Go's LICENSE or PATENTS, which the release files carry: use a Go release from go.dev"
[[ $tree_state == clean ]] || echo "warning: the checkout has uncommitted changes, so its commit will not reproduce this build" >&2

mkdir -p "$output/dist"
work=$(mktemp -d "$output/dist/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

# pack writes the folder $1 of the work folder as a tarball of the same name.
pack() {
	tar -C "$work" -c --format=gnu --sort=name --mtime="@$epoch" --owner=0 --group=0 --numeric-owner --mode=go=rX,u+rw,a-s "$1" |
		gzip -n >"$work/out/$1.tar.gz"
}

# checksum lists every file below the folder $1 in a SHA256SUMS there.
checksum() {
	(cd "$1" && find . -type f -printf '%P\n' | sort | xargs -d '\n' sha256sum >"$work/sums")
	mv "$work/sums" "$1/SHA256SUMS"
}

publish() {
	rm -rf "$dist"
	mkdir -p "$(dirname "$dist")"
	mv "$work/out" "$dist"
	echo "Wrote $dist:"
	ls "$dist" | sed 's/^/  /'
}

use_tree
GOTOOLCHAIN=$own_toolchain go -C "$root/build/tools/dist" build -o "$work/dist" .
for arch in "${arches[@]}"; do
	folder=$name-linux-$arch
	stage=$work/$folder
	mkdir -p "$stage/systemd"
	GOOS=linux GOARCH=$arch "$root/build/kubelet.sh" "$stage/bin/kubelet"
	echo "Packing $folder"
	GOOS=linux GOARCH=$arch go -C "$root" build -ldflags '-s -w' -o "$stage/bin/" ./cmd/...
	cp -r "$series_dir" "$stage/series"
	cp "$root/deploy/systemd/20-resource-plugins.conf" "$stage/systemd"
	cp "$root/deploy/examples/kubelet-config.yaml" "$root/LICENSE" "$stage"
	"$work/dist" -stage "$stage" -out "$work/out" -arch "$arch" -kubernetes "$release" -suffix "$suffix" \
		-formats $formats -package-release "$package_release" -epoch "$epoch" -reload-script "$root/deploy/systemd/reload.sh" \
		-module-cache "$(go env GOMODCACHE)" -goroot "$(go env GOROOT)"
	if [[ $formats == deb ]]; then
		publish
		exit
	fi
	cp "$stage/sbom.cdx.json" "$work/out/$folder.cdx.json"
	checksum "$stage"
	pack "$folder"
done
cp -r "$series_dir" "$work/$name-series"
pack "$name-series"
checksum "$work/out"
publish
