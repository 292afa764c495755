#!/usr/bin/env bash
# Runs a build whose go commands have -v, and turns their lists of modules and
# packages into one line of progress. Other output passes through.
set -euo pipefail

modules=0 packages=0 shown=0 line=

# A terminal gets one line that is rewritten each second, and a log two a minute.
show() {
	local text
	printf -v text '  %d:%02d so far' $((SECONDS / 60)) $((SECONDS % 60))
	((modules == 0)) || text+=", $modules modules downloaded"
	((packages == 0)) || text+=", $packages packages compiled"
	if [[ -t 1 ]] && ((SECONDS > shown)); then
		printf '\r%s\033[K' "$text"
	elif ((SECONDS >= shown + 30)); then
		echo "$text"
	else
		return 0
	fi
	shown=$SECONDS
}

erase() { [[ ! -t 1 ]] || printf '\r\033[K'; }

"$@" 2>&1 | {
	while true; do
		status=0
		IFS= read -r -t 1 part || status=$?
		line+=$part
		# Over 128 is the timeout, after which the rest of the line may follow.
		if ((status <= 128)); then
			if [[ $line == 'go: downloading '* ]]; then
				modules=$((modules + 1))
			elif [[ $line =~ ^[a-z][[:alnum:]_./~-]*$ ]]; then
				packages=$((packages + 1))
			elif [[ -n $line ]]; then
				erase
				printf '%s\n' "$line"
			fi
			line=
			((status == 0)) || break
		fi
		show
	done
	erase
}
