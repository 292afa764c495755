# Shared by the scripts that gather programs from Debian.

set -euo pipefail

say() { echo "==> $*"; }
die() { echo "$*" >&2; exit 1; }

# Runs apt-get as root, or fails if that would take a password nobody can type.
apt_as_root() {
	if ((EUID == 0)); then
		DEBIAN_FRONTEND=noninteractive apt-get "$@"
	elif [[ -t 0 ]]; then
		sudo apt-get "$@"
	else
		sudo -n apt-get "$@"
	fi
}

# Installs the packages that it is given, if any, or prints the command that would.
apt_install() {
	(($#)) || return 0
	say "Installing $*"
	{ apt_as_root update -q && apt_as_root install -qy --no-install-recommends "$@"; } ||
		die "Could not install them. Run this, then try again:
    sudo apt-get update && sudo apt-get install --no-install-recommends $*"
}

# Copies the program $1 to the path $3 below the root $2, with its libraries.
add_program() {
	install -D "$1" "$2/$3"
	local library
	for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
		install -D "$library" "$2/$library"
	done
}

add_busybox() {
	add_program "$(command -v busybox)" "$1" bin/busybox
	local command
	for command in $(busybox --list | grep -vx busybox); do
		ln -s busybox "$1/bin/$command"
	done
}
