#!/usr/bin/env bash
# Uses the checkout's commit as an outsider would, through a git URL: builds the
# tutorial plugin and its test in a new module, builds the same release files, and runs the demo.

source "$(dirname "$0")/../../build/lib.sh"
source "$root/build/version.sh"

[[ $commit != unknown && $tree_state == clean ]] || die "commit the checkout's changes first: a clone would not have them"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "==> A new module builds the tutorial plugin against the SDK"
mkdir "$work/plugin"
awk '/^```$/ && code { exit } code; /^```go$/ { code = 1 }' "$root/docs/plugin-tutorial.md" >"$work/plugin/main.go"
(
	cd "$work/plugin"
	# Go fetches the SDK with git, as it would from the project's address.
	export GONOPROXY=$module GONOSUMDB=$module GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1
	export GIT_CONFIG_KEY_0=url.file://$root.insteadOf GIT_CONFIG_VALUE_0=https://$module
	go mod init example.com/scratch
	go get "$module/staging/resourceplugin@$commit"
	go build -mod=mod -o scratch .
	! grep -F k8s.io/kubernetes go.sum || die "the SDK brings in k8s.io/kubernetes"
	./scratch -help 2>&1 | grep -- -disks >/dev/null || die "the tutorial plugin does not start"

	echo "==> The tutorial's test passes there, with no replace directive"
	awk '/^```$/ { code = 0 } code { text = text $0 "\n" } /^```go$/ { code = 1; text = "" } END { printf "%s", text }' "$root/docs/plugin-tutorial.md" >main_test.go
	go get "$module/plugintest@$commit"
	go mod tidy
	go test .
)

echo "==> A clone builds the same release files"
git -c advice.detachedHead=false clone -q "file://$root" "$work/clone"
# Another umask and time zone, as on another machine. Go's build cache is shared.
(umask 077 && TZ=Pacific/Auckland make -C "$work/clone" --no-print-directory dist)
diff "$output/dist/$release/SHA256SUMS" "$work/clone/_output/dist/$release/SHA256SUMS" || die "the two builds of $commit differ"

echo "==> The clone runs the demo"
make -C "$work/clone" --no-print-directory demo
