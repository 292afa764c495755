#!/usr/bin/env bash
# Links $2 to an API server for the kubelet under test: that of the project's own
# Kubernetes, $1, unless the kubelet's release is newer.

source "$(dirname "$0")/../lib.sh"

servers=$output/testbed/apiserver
# sort -V puts a tilde before the release itself.
newest=$(printf '%s\n' "$1" "$release" | tr - '~' | sort -V | tail -n 1 | tr '~' -)
if [[ $newest == "$1" ]]; then
	server=$servers/default
	make -C "$root" --no-print-directory --silent "$server"
else
	server=$servers/$release
	if [[ ! -f $server ]]; then
		echo "==> Building kube-apiserver $release (about 6 minutes the first time)"
		use_tree
		tree_go go build -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=$release" -o "$server" ./cmd/kube-apiserver
	fi
fi
mkdir -p "$(dirname "$2")"
ln -sfn "$server" "$2"
