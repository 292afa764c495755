#!/usr/bin/env bash
# Writes a layer for each of upstream's test images that can be made without a
# registry into $1/layers, from $1/programs and Debian's programs.

source "$(dirname "$0")/../testbed/lib.sh"

programs=$1/programs
layers=$1/layers
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

missing=()
command -v curl >/dev/null || missing+=(curl)
command -v nc.openbsd >/dev/null || missing+=(netcat-openbsd)
command -v bzip2 >/dev/null || missing+=(bzip2)
apt_install "${missing[@]}"

# Upstream's image has busybox 1.37 as it is configured by default. The specs
# need its nmeter and its shell's handling of variables, which Debian's build lacks.
build_busybox() {
	say "Building busybox from Debian's source"
	local source=$work/busybox.tar.bz2 dir=$work/busybox-1.37.0
	curl -fsSL -o "$source" http://deb.debian.org/debian/pool/main/b/busybox/busybox_1.37.0.orig.tar.bz2
	sha256sum --check --quiet <<<"3311dff32e746499f4df0d5df04d7eb396382d7e108bb9250e7b519b837043a4  $source"
	tar -xf "$source" -C "$work"
	# tc does not compile against recent kernel headers.
	(cd "$dir" && unset MAKEFLAGS && make defconfig && sed -i -e 's/^# CONFIG_STATIC is not set/CONFIG_STATIC=y/' -e 's/^CONFIG_TC=y/# CONFIG_TC is not set/' .config &&
		make -j"$(nproc)" busybox) &>"$work/log" || die "Could not build busybox: $(tail "$work/log")"
	install "$dir/busybox" "$programs"
	rm -rf "${work:?}"/*
}
[[ -x $programs/busybox ]] || build_busybox

# base starts the root file system of the image $1 as a copy of busybox's.
base() {
	root=$work/$1
	mkdir -p "$root"/{bin,etc,home,root,tmp,usr/bin,usr/sbin,var}
	chmod 1777 "$root/tmp"
	PATH=$programs:$PATH add_busybox "$root"
	printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/false >"$root/etc/passwd"
	printf '%s\n' root:x:0: nobody:x:65534: >"$root/etc/group"
}

base busybox

base agnhost
install "$programs/agnhost" "$root"
install -m 644 "$programs"/localhost.{crt,key} "$root"
ln -s agnhost "$root/agnhost-2"
mkdir "$root/uploads"
rm -f "$root/bin/nc"
add_program "$(command -v nc.openbsd)" "$root" usr/bin/nc
add_program "$(command -v curl)" "$root" usr/bin/curl
add_program "$(command -v bash)" "$root" bin/bash
# The supplemental-groups specs look for these.
echo user-defined-in-image:x:1000:1000::/home:/bin/sh >>"$root/etc/passwd"
printf '%s\n' user-defined-in-image:x:1000: group-defined-in-image:x:50000:user-defined-in-image >>"$root/etc/group"

base glibc-dns-testing
rm "$root/bin/hostname"
add_program "$(command -v hostname)" "$root" bin/hostname

base nginx
if [[ ! -x $programs/nginx ]]; then
	# Installing the package would start a server on the host.
	download=$(mktemp -d -p "$work")
	(cd "$download" && apt-get download -q -o APT::Sandbox::User="$(id -un)" nginx && dpkg-deb --extract nginx_*.deb .)
	install "$download/usr/sbin/nginx" "$programs"
	rm -rf "$download"
fi
add_program "$programs/nginx" "$root" usr/sbin/nginx
mkdir -p "$root"/{etc/nginx,run,var/lib/nginx,var/log/nginx}
echo 'daemon off; user nobody nobody; events {} http { server { listen 80; return 200; } }' >"$root/etc/nginx/nginx.conf"

base nonewprivs
install -m 4755 "$programs/nnp" "$root/bin"

install -D "$programs/pause" "$work/pause/pause"

mkdir -p "$layers"
for root in "$work"/*; do
	tar -C "$root" --owner=0 --group=0 --numeric-owner -cf "$layers/$(basename "$root").tar" .
done
