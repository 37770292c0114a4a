# shellcheck shell=bash disable=SC2154
# Measurements. Each adds one JSON object to $rows; lib/results.jq makes the results of them.

watch=$build/benchmarks/watch

# add_row SECTION NAME TOOL [JSON...]
add_row() {
	jq -cs --arg section "$1" --arg name "$2" --arg tool "$3" \
		'{$section, $name, $tool} + add' <<<"${*:4}" >>"$rows"
}

add_failure() {
	say "$2 under $3 FAILED: $(tail -n 1 "$scratch/log")"
	add_row "$1" "$2" "$3" "$(tail -n 1 "$scratch/log" | jq -Rs '{failed: rtrimstr("\n")}')"
}

# time_command [HYPERFINE OPTION...] -- COMMAND...: prints the timings. Any failed run fails it.
time_command() {
	local options=()
	while [[ $1 != -- ]]; do
		options+=("$1")
		shift
	done
	shift
	env "${environment[@]}" hyperfine --shell=none --style=none --export-json "$scratch/times.json" \
		"${options[@]}" -- "$(shell_words "$@")" &>"$scratch/log" &&
		jq -c '.results[0] | {wall: {median, mean, stddev, min, max, runs: (.times | length)},
			cpu: (.user + .system)}' "$scratch/times.json"
}

# watch_command PREFIX COMMAND...: prints what benchmarks/watch.c measures.
watch_command() {
	env "${environment[@]}" "$watch" "$scratch/watch.json" "$@" >/dev/null 2>"$scratch/log" &&
		cat "$scratch/watch.json"
}

# heaptrack can die halfway and still exit 0, so its count is held against memtrack's, if there is one.
heaptrack_is_whole() {
	local counted expected=1
	counted=$(heaptrack_print -p0 -a0 -T0 -f "$trace".* 2>&1 | sed -n 's/^calls to allocation functions: \([0-9]*\).*/\1/p')
	[[ ! -s $scratch/report.json ]] || expected=$(jq '.allocations * 0.9 | floor' "$scratch/report.json")
	((${counted:-0} >= expected)) || {
		echo "heaptrack kept only ${counted:-0} allocations" >"$scratch/log"
		return 1
	}
}

# Prints the size of the last trace and its count of events. Fails if it lost any.
describe_trace() {
	case $1 in
	bpf* | preload)
		"$memtrack" report --json "$trace" 2>"$scratch/log" |
			tee "$scratch/report.json" | jq -ec --argjson size "$(stat -c %s "$trace")" '
				if .complete and .lost_events == 0 then {events: (.allocations + .frees), trace_bytes: $size}
				else "the trace is incomplete\n" | halt_error end' 2>>"$scratch/log"
		;;
	heaptrack) heaptrack_is_whole && stat -c '{"trace_bytes": %s}' "$trace".* 2>"$scratch/log" ;;
	esac
}

# measure SECTION NAME TOOL: the loaded command under TOOL. The watched run is also the warm-up.
measure() {
	local watched timed traced prepare repeats=("${run_options[@]}")
	load_tool "$3"
	say "$2 under $3"
	# memleak takes several times as long as any other tool.
	[[ $3 != memleak ]] || repeats=(--runs 2)
	# The pause lets the last run's links close.
	# shellcheck disable=SC2016
	prepare=$(shell_words sh -c ': >"$0"; rm -f "$1" "$1".*; sleep "$2"' "$output" "$trace" \
		"$([[ $3 == untraced || $3 == heaptrack || $3 == preload ]] && echo 0 || echo 0.1)")
	if watched=$([[ $3 == memleak && -n $only_pairs ]] ||
		watch_command "$own_program" "${wrapper[@]}" "${command[@]}") &&
		timed=$(time_command "${repeats[@]}" --prepare "$prepare" -- "${wrapper[@]}" "${command[@]}") &&
		traced=$(describe_trace "$3"); then
		add_row "$@" "$watched" "$timed" "$traced" "${details-}"
	else
		add_failure "$@"
	fi
}

measure_workload() {
	local tool details
	load_workload "$1"
	rm -f "$scratch/report.json"
	details=$(jq -cn --arg description "$description" "{\$description, processes: $processes}")
	for tool in "${tools[@]}"; do
		if tool_applies "$tool"; then
			measure workload "$1" "$tool"
		fi
	done
	rm -f "$output"
}
