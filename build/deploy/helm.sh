#!/usr/bin/env bash
# Runs the Helm on the PATH, or else a build from conda-forge that it keeps in
# _output. Compiling Helm would take minutes.
set -euo pipefail

prefix=_output/tools/helm

if command -v helm >/dev/null; then
	exec helm "$@"
fi
if [[ ! -x $prefix/bin/helm ]]; then
	if ! command -v micromamba >/dev/null; then
		cat >&2 <<-'END'
			Rendering the chart needs Helm 3 or 4 on the PATH. Run this, then try again:
			    go install helm.sh/helm/v4/cmd/helm@latest && export PATH=$PATH:$(go env GOPATH)/bin
		END
		exit 1
	fi
	echo "==> Installing Helm from conda-forge" >&2
	micromamba create --quiet --yes --prefix "$PWD/$prefix" --channel conda-forge kubernetes-helm=4.2.0 >&2
fi
exec $prefix/bin/helm "$@"
