#!/usr/bin/env bash
# Runs the promtool on the PATH, or else Debian's, which it unpacks into _output.
# Installing Debian 12's package would also start a Prometheus.

source "$(dirname "$0")/../testbed/lib.sh"

program=_output/tools/promtool

download() {
	local package=prometheus
	! apt-cache show promtool 2>/dev/null | grep ^Package: >/dev/null || package=promtool
	(cd "$work" && apt-get download -q -o APT::Sandbox::User="$(id -un)" $package)
}

if command -v promtool >/dev/null; then
	exec promtool "$@"
fi
if [[ ! -x $program ]]; then
	say "Downloading promtool" >&2
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	{ download || { apt_as_root update -q && download; }; } >&2 ||
		die "Checking the alert rules needs promtool, which comes with Prometheus. Put it on the PATH, then try again."
	dpkg-deb --extract "$work"/*.deb "$work/files"
	install -D "$work/files/usr/bin/promtool" $program
fi
$program "$@"
