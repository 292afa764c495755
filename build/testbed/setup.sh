#!/usr/bin/env bash
# Gathers the parts of a test node that come from Debian into the folder $1:
#   rootfs/  busybox, runc and two CNI plugins, with their libraries
#   guest/   a kernel, its build configuration, and an initramfs with its modules
# It installs missing packages if it can, and does nothing when all is there.

source "$(dirname "$0")/lib.sh"

out=$(realpath -m "$1")
export PATH=$PATH:/usr/sbin:/sbin
cni=/usr/lib/cni

install_packages() {
	local missing=()
	command -v runc >/dev/null || missing+=(runc)
	[[ -x $cni/ptp ]] || missing+=(containernetworking-plugins)
	# The plain busybox package has the same program, linked dynamically.
	{ command -v busybox && ! ldd "$(command -v busybox)"; } &>/dev/null || missing+=(busybox-static)
	command -v qemu-system-x86_64 >/dev/null || missing+=(qemu-system-x86)
	command -v mke2fs >/dev/null || missing+=(e2fsprogs)
	apt_install "${missing[@]}"
}

make_rootfs() {
	say "Assembling a node's root file system"
	local root=$work/rootfs
	mkdir -p "$root"/{etc/kubernetes/manifests,usr/local/bin,var/lib,var/log}
	add_busybox "$root"
	add_program "$(command -v runc)" "$root" bin/runc
	add_program $cni/ptp "$root" opt/cni/bin/ptp
	add_program $cni/host-local "$root" opt/cni/bin/host-local
	ln -s ../run "$root/var/run"
	ln -s ../proc/self/mounts "$root/etc/mtab"
	echo 'root:x:0:0:root:/:/bin/sh' >"$root/etc/passwd"
	echo 'root:x:0:' >"$root/etc/group"
	echo '127.0.0.1 localhost testbed' >"$root/etc/hosts"
	echo 'PRETTY_NAME="testbed"' >"$root/etc/os-release"
	tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
	touch "$root/etc/resolv.conf"
	mv "$root" "$out/rootfs"
}

# Downloads the kernel's package without installing it.
download_kernel() {
	local package
	package=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null | awk '$2 ~ /^linux-image-[0-9]/ { print $2; exit }')
	[[ -n $package ]] && (cd "$work" && apt-get download -q -o APT::Sandbox::User="$(id -un)" "$package")
}

# Adds the module $1 to the initramfs, after those that it needs.
add_module() {
	local name=${1//-/_} file dependency
	local module=$work/initramfs/modules/$name.ko
	file=$(find "$work/kernel" -name "${name//_/[-_]}.ko*" -print -quit)
	# No file means that it is built in.
	[[ -n $file && ! -e $module ]] || return 0
	case $file in
	*.xz) busybox xzcat "$file" ;;
	*) cat "$file" ;;
	esac >"$module"
	for dependency in $(tr '\0' '\n' <"$module" | sed -n 's/^depends=//p' | tr , ' '); do
		add_module "$dependency"
	done
	echo "insmod /modules/$name.ko" >>"$work/initramfs/init"
}

make_guest() {
	[[ $(uname -m) == x86_64 ]] || die "The guest runs this machine's programs, so it needs an x86-64 host."
	say "Downloading a kernel for the guest"
	download_kernel || { apt_as_root update -q && download_kernel; } ||
		die "Could not download Debian's linux-image-cloud-amd64. Run this, then try again:
    sudo apt-get update"
	dpkg-deb --extract "$work"/linux-image-*.deb "$work/kernel"

	local initramfs=$work/initramfs module
	mkdir -p "$initramfs"/{dev,modules,root} "$work/guest"
	add_busybox "$initramfs"
	printf '#!/bin/sh\nset -e\n' >"$initramfs/init"
	for module in virtio_pci virtio_blk virtio_console virtio_net ext4 overlay veth; do
		add_module $module
	done
	cat >>"$initramfs/init" <<-'END'
		mount -t devtmpfs devtmpfs /dev
		mount -t ext4 -o noinit_itable /dev/vda /root
		# The kernel passes on the parameters that it does not know as variables.
		exec switch_root /root ${first_process:-/usr/local/bin/node-agent guest}
	END
	chmod +x "$initramfs/init"
	(cd "$initramfs" && find . | busybox cpio -o -H newc) >"$work/guest/initramfs"
	cp "$work"/kernel/boot/vmlinuz-* "$work/guest/vmlinuz"
	# kubeadm checks it.
	install -D -t "$work/guest/boot" "$work"/kernel/boot/config-*
	rm -rf "$out/guest"
	mv "$work/guest" "$out/guest"
}

mkdir -p "$out"
work=$(mktemp -d "$out/setup.XXXXXX")
trap 'rm -rf "$work"' EXIT
install_packages
[[ -d $out/rootfs ]] || make_rootfs
[[ $out/guest/initramfs -nt $0 ]] || make_guest
