#!/usr/bin/env bash
# Runs a command from the checkout as root, which a node in namespaces needs, and
# hands the logs that it leaves back to the caller.
set -euo pipefail

((EUID == 0)) && exec "$@"

echo "==> Test nodes create cgroups and namespaces, so this runs under sudo."
exec sudo bash -c 'trap "chown -Rh $SUDO_UID:$SUDO_GID _output/testbed" EXIT; "$@"' as-root "$@"
