#!/usr/bin/env bash
# Makes $1, a tar file of the cluster worker's root file system: Debian with
# systemd, irqbalance, three OCI runtimes, and the files in systemd-root. It needs
# no more than root, mmdebstrap and micromamba.

source "$(dirname "$0")/lib.sh"

out=$(realpath -m "$1")
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
current_runc=1.4.1

command -v mmdebstrap >/dev/null || apt_install mmdebstrap
command -v micromamba >/dev/null ||
	die "The cluster's runc $current_runc comes from conda-forge. Put micromamba on root's PATH, then try again."

work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

say "Fetching runc $current_runc"
micromamba create --quiet --yes --root-prefix "$work/mamba" --prefix "$work/runc" --channel conda-forge runc=$current_runc

# Bookworm's crun starts no sandbox under containerd 2.3, so the system is trixie.
# Its runc is bookworm's, whose fault with systemd the specs depend on.
say "Installing Debian for the cluster's worker (about 2 minutes)"
mmdebstrap --quiet --mode=root --variant=apt --include=systemd,systemd-sysv,dbus,sudo,mount,irqbalance,crun,runc/bookworm \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' \
	trixie "$work/root" "deb $mirror trixie main" "deb $mirror bookworm main"

# It finds its libraries beside its own folder.
install -D -t "$work/root/opt/runc/bin" "$work/runc/bin/runc"
install -D -t "$work/root/opt/runc/lib" "$work"/runc/lib/libseccomp.so.2
cp -r --no-preserve=mode,ownership "$(dirname "$0")/systemd-root/." "$work/root"
# The host's are of no use on a node that reaches nothing.
: >"$work/root/etc/resolv.conf"
: >"$work/root/etc/apt/sources.list"
tr -d - </proc/sys/kernel/random/uuid >"$work/root/etc/machine-id"
# Without /proc it warns, and works.
systemctl() { SYSTEMD_LOG_LEVEL=err chroot "$work/root" systemctl --quiet "$@"; }
systemctl enable containerd kubelet node-agent quota-holder
# The specs that need it start it.
systemctl disable irqbalance
systemctl mask getty.target serial-getty@.service timers.target

tar -C "$work/root" -cf "$work/root.tar" .
mv "$work/root.tar" "$out"
