# shellcheck shell=bash disable=SC2034,SC2154
# Measurements that are not one workload under every tool.

all_studies=(startup allocators bystanders length)

chosen() {
	[[ " ${tools[*]} " == *" $1 "* ]]
}

# Each tool's fixed cost, around a program that only reads the clock.
study_startup() {
	local tool round watched
	load_workload churn
	for tool in "${tools[@]}"; do
		load_tool "$tool"
		say "start-up and teardown of $tool"
		for round in {1..5}; do
			if ! watched=$(watch_command '' "${wrapper[@]}" "$watch" --stamp "$scratch/stamp"); then
				add_failure startup "round $round" "$tool"
				break
			fi
			add_row startup "round $round" "$tool" "$watched" "{\"stamp_us\": $(<"$scratch/stamp")}"
		done
	done
}

# A malloc/free pair and a new/delete pair under each allocator.
study_allocators() {
	local entry allocator library program tool pairs=300000 max_rounds=${runs:-5} details engines=()
	load_workload churn
	for tool in untraced bpf preload; do
		! chosen "$tool" || engines+=("$tool")
	done
	for entry in glibc: jemalloc:libjemalloc.so mimalloc:libmimalloc.so tcmalloc:libtcmalloc_minimal.so; do
		allocator=${entry%:*} library=${entry#*:}
		if [[ -n $library ]]; then
			library=$(PATH=$PATH:/sbin ldconfig -p | awk -v name="$library" \
				'index($1, name) == 1 && !found++ { print $NF }')
			if [[ -z $library ]]; then
				add_row omitted "$allocator" '' '{"reason": "it is not installed"}'
				continue
			fi
		fi
		for program in churn:malloc/free churn-new:new/delete; do
			command=(env "LD_PRELOAD=$library" "$programs/${program%:*}" "$pairs")
			details="{\"pairs\": $pairs}"
			measure allocators "$allocator ${program#*:}" "${engines[@]}"
		done
	done
}

# An untraced process beside an endless churn, which is itself untraced and then recorded.
study_bystanders() {
	local tool neighbour kind timed
	load_workload churn
	for tool in untraced bpf; do
		chosen "$tool" || continue
		load_tool "$tool"
		say "bystanders beside churn under $tool"
		mkfifo "$scratch/pid"
		# shellcheck disable=SC2016
		"${wrapper[@]}" sh -c 'echo $$ >"$0"; exec "$@"' "$scratch/pid" \
			"$programs/churn" 1000000000000 2>/dev/null &
		read -rt 30 neighbour <>"$scratch/pid" || die "churn did not start under $tool"
		trap 'kill "$neighbour"; rm -rf "$scratch"' EXIT
		for kind in syscalls malloc; do
			command=(dd if=/dev/zero of=/dev/null bs=1 count=1000000)
			[[ $kind == syscalls ]] || command=("$programs/churn" 5000000)
			if timed=$(time_command --warmup 1 --runs "${runs:-7}" -- "${command[@]}") &&
				kill -0 "$neighbour" 2>"$scratch/log"; then
				add_row bystanders "$kind" "$tool" "$timed"
			else
				add_failure bystanders "$kind" "$tool"
			fi
		done
		kill "$neighbour" || true
		wait || true
		trap 'rm -rf "$scratch"' EXIT
		rm "$scratch/pid"
	done
}

# measure_length TOOL PAIRS READER...: records churn once, then times READER on the trace.
measure_length() {
	local tool=$1 pairs=$2 recorded watched timed
	shift 2
	load_tool "$tool"
	say "recording and reading $((2 * pairs)) events with $tool"
	rm -rf "$trace" "$trace".*
	if recorded=$(watch_command "$own_program" "${wrapper[@]}" "$programs/churn" "$pairs") &&
		set -- "$@" "$trace"* &&
		watched=$(watch_command '' "$@") &&
		timed=$(time_command --runs "$((pairs > 2000000 ? 2 : ${runs:-5}))" -- "$@"); then
		add_row length "$((2 * pairs))" "$tool" "$recorded" "$timed" \
			"$(jq -c '{reader_bytes: .max_rss_bytes}' <<<"$watched")"
	else
		add_failure length "$((2 * pairs))" "$tool"
	fi
}

# The recorder's memory, and the time and memory of `report`, at 4 and at 40 million events.
study_length() {
	load_workload churn
	if chosen heaptrack; then
		measure_length heaptrack 2000000 heaptrack_print
	fi
	local tool
	for tool in bpf preload; do
		chosen "$tool" || continue
		measure_length "$tool" 2000000 "$memtrack" report
		measure_length "$tool" 20000000 "$memtrack" report
	done
}
