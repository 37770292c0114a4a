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

# Sums up several of time_command's results, each of one run.
merge_times() {
	jq -cs 'length as $runs | (map(.wall.median) | sort) as $times | ($times | add / $runs) as $mean
		| {wall: {median: (($times[($runs - 1) / 2 | floor] + $times[$runs / 2 | floor]) / 2), $mean,
			stddev: ($times | map(pow(. - $mean; 2)) | add / ($runs - 1) | sqrt),
			min: $times[0], max: $times[-1], $runs}, cpu: (map(.cpu) | add / $runs),
		least_cpu: (map(.cpu) | min)}' "$1"
}

# watch_command PREFIX COMMAND...: prints what benchmarks/watch.c measures.
watch_command() {
	env "${environment[@]}" "$watch" "$scratch/watch.json" "$@" >/dev/null 2>"$scratch/log" &&
		cat "$scratch/watch.json"
}

# heaptrack can die halfway and still exit 0, so its count is held against memtrack's, if there is one.
heaptrack_is_whole() {
	local counted expected=1
	counted=$(heaptrack_print -p0 -a0 -T0 -f "$trace".*z* 2>&1 | sed -n 's/^calls to allocation functions: \([0-9]*\).*/\1/p')
	[[ ! -s $scratch/report.json ]] || expected=$(jq '.allocations * 0.9 | floor' "$scratch/report.json")
	((${counted:-0} >= expected)) || {
		echo "heaptrack kept only ${counted:-0} allocations" >"$scratch/log"
		return 1
	}
}

# A tracker that records nothing would look fast. Prints the size of its files.
adapter_saw_something() {
	echo "{\"trace_bytes\": $(find "$trace.folder" -type f -printf '%s\n' | jq -s 'add // 0')}"
	"${adapters[$1]}" events "$trace.folder" 2>"$scratch/log" >"$scratch/events" || return
	# A sampling tracker may rightly have nothing to say about a short run.
	[[ -s $scratch/events || -n $(described "$1" sample-bytes) ]] || {
		echo "the tracker reported nothing" >"$scratch/log"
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
	heaptrack) heaptrack_is_whole && stat -c '{"trace_bytes": %s}' "$trace".*z* 2>"$scratch/log" ;;
	*) [[ ! -v adapters[$1] ]] || adapter_saw_something "$1" ;;
	esac
}

# Times the loaded command once under the loaded tool. The pause lets the last run's links close.
# A virtual machine may give freed memory back to its host, and is slow to get it again; so as much
# as the command and any tool will need is touched first, once the disk has let go of the last output.
time_once() {
	# shellcheck disable=SC2016
	local prepare=': >"$0"; rm -rf "$1" "$1".*; mkdir "$1.folder"; sleep 0.2' touch_mib=$((cache_mib + 150))
	# shellcheck disable=SC2016
	((!cache_mib)) || prepare+='; sync -f "$0"'"; dd if=/dev/zero of=/dev/null bs=${touch_mib}M count=1 iflag=fullblock"
	time_command --runs 1 --prepare "$(shell_words sh -c "$prepare" "$output" "$trace")" \
		-- "${wrapper[@]}" "${command[@]}"
}

# take_turn ROUND TOOL: the first turn starts with a watched run, which is also the warm-up.
take_turn() {
	local facts=$scratch/$2.facts times=$scratch/$2.times
	load_tool "$2"
	if (($1 > 1)); then
		# memleak takes several times as long as any other tool.
		[[ $2 == memleak && $1 -gt 2 ]] || time_once >>"$times"
		return
	fi
	: >"$facts"
	: >"$output"
	{ [[ $2 == memleak && -n $only_pairs ]] ||
		watch_command "$own_program" "${wrapper[@]}" "${command[@]}" >"$facts"; } &&
		time_once >"$times" && describe_trace "$2" >>"$facts"
}

# measure SECTION NAME TOOL...: the loaded command under each tool. A machine's speed drifts, so the
# tools take turns; after the first round, in a random order, so that none always follows the same one.
measure() {
	local section=$1 name=$2 running=("${@:3}") round turns index tool started=$SECONDS
	say "$name under ${running[*]}"
	for ((round = 1; round <= max_rounds; round++)); do
		((round <= min_rounds || SECONDS - started < seconds_for_rounds)) || break
		turns=("${!running[@]}")
		((round == 1)) || mapfile -t turns < <(shuf -e "${turns[@]}")
		for index in "${turns[@]}"; do
			if ! take_turn "$round" "${running[index]}"; then
				add_failure "$section" "$name" "${running[index]}"
				unset 'running[index]'
			fi
		done
	done
	for tool in "${running[@]}"; do
		add_row "$section" "$name" "$tool" "$(<"$scratch/$tool.facts")" \
			"$(merge_times "$scratch/$tool.times")" "${details-}"
	done
}

measure_workload() {
	local tool details applicable=()
	load_workload "$1"
	local min_rounds=${runs:-${rounds:-$min_rounds}} max_rounds=${runs:-${rounds:-$max_rounds}}
	rm -f "$scratch/report.json"
	details=$(jq -cn --arg description "$description" "{\$description, processes: $processes}")
	for tool in "${tools[@]}"; do
		! tool_applies "$tool" || applicable+=("$tool")
	done
	measure workload "$1" "${applicable[@]}"
	rm -f "$output"
}
