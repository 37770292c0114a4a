# shellcheck shell=bash disable=SC2154
# What reading a trace costs: a whole report beside the last release's, a window beside a whole
# report, a live block, and a refresh of `top` in a short and a long recording.
release=026becb
released=$cache/release-$release

# The release is built from the project's history, once.
if [[ ! -x $released/bin/memtrack ]]; then
	mkdir "$scratch/source"
	git -c safe.directory="$repo" -C "$repo" archive "$release" | tar -x -C "$scratch/source"
	quietly cmake -S "$scratch/source" -B "$scratch/build" -G Ninja -DBUILD_TESTING=OFF \
		-DCMAKE_BUILD_TYPE=RelWithDebInfo -DMEMTRACK_WERROR=OFF
	quietly cmake --build "$scratch/build" --target tracker
	mkdir -p "$released"
	cp -r "$scratch/build/bin" "$scratch/build/lib" "$released"
fi

# record_with MEMTRACK NAME COMMAND...
record_with() {
	"$1" record --engine preload --keep-root -o "$scratch/$2" -- "${@:3}" >/dev/null
}

# Both releases read format 1, so they are given the same file.
race_release() {
	record_with "$released/bin/memtrack" "$1" "${@:2}"
	contender release "$released/bin/memtrack" report "$scratch/$1"
	contender now "$memtrack" report "$scratch/$1"
	race "a report of $1"
	target "a report of $1 against the release's" "$(cpu_of now) / $(cpu_of release)" × 1
}

cc -O1 -x c -o "$scratch/hoarder" - <<'END'
#include <stdlib.h>
int main(int argc, char **argv)
{
	for (long left = atol(argv[1]); left; left--)
		*(volatile char *)malloc(16) = 0;
}
END
race_release churn "$programs/churn" 10000000
race_release compile c++ -O2 -c "$repo/workloads/words.cc" -o /dev/null
blocks=5000000
race_release hoard "$scratch/hoarder" "$blocks"
kibibytes=$(/usr/bin/time -f %M "$memtrack" report "$scratch/hoard" 2>&1 >/dev/null | tail -n 1)
target "memory for each live block" "$kibibytes * 1024 / $blocks" B 40

record_with "$memtrack" short "$programs/churn" 2000000
record_with "$memtrack" long "$programs/churn" 20000000
third=$("$memtrack" report --json "$scratch/long" | jq '.wall_ns / 3 | floor')ns
contender whole "$memtrack" report "$scratch/long"
contender "middle third" "$memtrack" report "$scratch/long" --from "$third" --to "-$third"
race "a window"
target "a window against a whole report" "$(cpu_of "middle third") / $(cpu_of whole)" × 1

# refresh_seconds TRACE: the CPU time of a refresh, while the trace's last 4 MiB arrive in 16 steps.
refresh_seconds() {
	local step=$((256 << 10)) steps=16 size before after top i
	size=$(($(stat -c %s "$1") - (steps + 1) * step))
	head -c "$size" "$1" >"$scratch/growing"
	coproc tables { exec "$memtrack" top --interval 50ms --count 1000 "$scratch/growing"; }
	top=$tables_PID
	next_table
	read -r before _ <"/proc/$top/schedstat"
	for ((i = 0; i < steps; i++)); do
		dd if="$1" iflag=skip_bytes skip=$((size + i * step)) bs="$step" count=1 status=none \
			>>"$scratch/growing"
		next_table
	done
	next_table
	read -r after _ <"/proc/$top/schedstat"
	kill "$top"
	wait "$top"
	jq -n "($after - $before) / $steps / 1e9"
}

next_table() {
	local line=start
	while [[ $line ]]; do read -r -u "${tables[0]}" line; done
}

short=$(refresh_seconds "$scratch/short") long=$(refresh_seconds "$scratch/long")
figure "a refresh of top after 4 million events" "$short" s
figure "a refresh of top after 40 million events" "$long" s
target "a refresh of top at ten times the length" "$long / $short" × 1.5
