#!/usr/bin/env bash
# Runs the full matrix. It goes on after a failure, since a run takes long, and
# ends with a table. Each step's output is in _output/test-all.

source "$(dirname "$0")/lib.sh"

logs=$output/test-all
rm -rf "$logs"
mkdir -p "$logs"
results=()
failed=0

# step runs the make target $2 for the release $1.
step() {
	local start=$SECONDS outcome=passed log=$logs/$1-$2.log
	echo "==> make $2 K8S=$1, logged in ${log#"$root/"}"
	make -C "$root" --no-print-directory "$2" K8S="$1" &>"$log" || outcome=FAILED failed=1
	results+=("$(printf '%-14s %-20s %-7s %5d s' "$1" "$2" $outcome $((SECONDS - start)))")
	echo "${results[-1]}"
}

for file in "$root"/patches/1.*/release; do
	each=$(<"$file")
	[[ $each != "v$minor".* ]] || each=$release
	step "$each" verify-patches
	step "$each" test-upstream-unit
	step "$each" test-node
done
step "$release" test-unit
step "$release" test-dist

echo
printf '%s\n' "${results[@]}"
exit $failed
