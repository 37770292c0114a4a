# shellcheck shell=bash disable=SC2154
# What --sample 512K costs, beside jemalloc's profiler and the least that any sampler could.
sampled=("$memtrack" record --engine preload --sample 512K -o "$scratch/trace")
profiling=MALLOC_CONF=prof:true,lg_prof_sample:19
cc -O2 -shared -fPIC -fno-builtin -fno-plt "$repo/benchmarks/sampling_floor.c" -o "$scratch/floor.so"

# compare TITLE COMMAND...
compare() {
	contender untraced env "${@:2}"
	contender memtrack "${sampled[@]}" -- env "${@:2}"
	contender 'floor shim' env LD_PRELOAD="$scratch/floor.so" "${@:2}"
	contender jemalloc env LD_PRELOAD=libjemalloc.so.2 "${@:2}"
	contender "jemalloc's profiler" env LD_PRELOAD=libjemalloc.so.2 "$profiling" "${@:2}"
	race "$1"
	figure "$1: the floor shim against untraced" "$(wall_of 'floor shim') / $(wall_of untraced)" ×
	figure "$1: jemalloc's profiler against jemalloc" \
		"$(wall_of "jemalloc's profiler") / $(wall_of jemalloc)" ×
}

compare churn "$programs/churn" 20000000
target 'churn against untraced' "$(wall_of memtrack) / $(wall_of untraced)" × 1.15

# Start-up is what memtrack adds to a sqlite3 that takes one sample, and so reads the symbols.
contender untraced env sqlite3 :memory: 'SELECT length(randomblob(4000000))'
contender memtrack "${sampled[@]}" -- env sqlite3 :memory: 'SELECT length(randomblob(4000000))'
race start-up
start_up="($(wall_of memtrack) - $(wall_of untraced))"
figure start-up "$start_up" s
# shellcheck source=workloads/sqlite3.sh
. "$repo/workloads/sqlite3.sh"
compare sqlite3 "${command[@]}"
# The margin is small, and two commands get more runs than five.
contender untraced env "${command[@]}"
contender memtrack "${sampled[@]}" -- env "${command[@]}"
race 'sqlite3, with more runs'
target 'sqlite3 after start-up, against untraced' \
	"($(wall_of memtrack) - $start_up) / $(wall_of untraced)" × 1.05

servers=()
trap 'kill "${servers[@]}"' EXIT

# start_redis NAME [VARIABLE=VALUE]
start_redis() {
	env "${@:2}" redis-server --port 0 --unixsocket "$scratch/$1" --save '' >/dev/null &
	servers+=($!)
	until [[ -S $scratch/$1 ]]; do sleep 0.01; done
}

cpu_ns() {
	cat "/proc/$1"/task/*/schedstat | awk '{sum += $1} END {printf "%.0f\n", sum}'
}

# load NAME PID: prints the server's CPU time for a fixed load.
load() {
	local before
	redis-cli -s "$scratch/$1" flushall >/dev/null
	before=$(cpu_ns "$2")
	timeout 60 redis-benchmark -s "$scratch/$1" -t set -n 50000 -r 100000 -q >/dev/null
	echo $(($(cpu_ns "$2") - before))
}

load_attached() {
	local recorder
	MEMTRACK_DEBUG=1 "${sampled[@]}" --duration 90 --pid "$2" 2>"$scratch/said" &
	recorder=$!
	until grep -q 'attached to' "$scratch/said"; do kill -0 $recorder && sleep 0.01; done
	load "$@"
	kill -TERM $recorder
	wait $recorder
	sed -n 's/.*paused for \([0-9]*\) micro.*/\1/p' "$scratch/said" >>"$scratch/pauses"
}

least_of() {
	jq -s min "$scratch/$1.ns"
}

start_redis plain
start_redis profiled "$profiling"
for ((round = 0; round < ${runs:-41}; round++)); do
	for turn in $(shuf -e untraced attached profiled); do
		case $turn in
		untraced) load plain "${servers[0]}" ;;
		attached) load_attached plain "${servers[0]}" ;;
		profiled) load profiled "${servers[1]}" ;;
		esac >>"$scratch/$turn.ns"
	done
done
figure "Redis: the server's CPU, untraced" "$(least_of untraced) / 1e9" s
figure "Redis: jemalloc's profiler against untraced" "$(least_of profiled) / $(least_of untraced)" ×
target "Redis's CPU when attached, against untraced" "$(least_of attached) / $(least_of untraced)" × 1.05
target 'the longest pause of Redis while attaching' "$(jq -s max "$scratch/pauses") / 1e6" s 0.05
