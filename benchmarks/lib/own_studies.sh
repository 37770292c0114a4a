# shellcheck shell=bash disable=SC2034,SC2154
# Studies that are one file each: benchmarks/studies/NAME.sh. The file is run from top to bottom, as
# root, in a shell of its own that stops at the first error. It is given:
#
#   $memtrack, $programs, $repo   the binary, the built workloads and the checkout
#   $scratch                      an empty folder, removed afterwards
#   $runs                         the number given with --runs, or nothing
#
# It reports through the functions below. A server that it starts is its own to stop, with
# `trap ... EXIT`. The packages that it needs go in packages/benchmarks-NAME.txt.

list_own_studies() {
	local file
	for file in "$repo"/benchmarks/studies/*.sh; do
		[[ ! -f $file ]] || basename -s .sh "$file"
	done
}

# figure WHAT VALUE UNIT: a line of the study's table. VALUE may be a sum, such as "$a / $b". The
# units s and B are scaled when they are printed.
figure() {
	add_row figure "$study" '' "$(jq -cn --arg what "$1" --arg unit "$3" "{\$what, value: ($2), \$unit}")"
}

# target WHAT VALUE UNIT LIMIT: a line of the table of targets, met if VALUE is at most LIMIT.
target() {
	add_row target "$study" '' \
		"$(jq -cn --arg what "$study: $1" --arg unit "$3" "{\$what, measured: ($2), \$unit, limit: ($4)}")"
}

# contender NAME COMMAND...: enters a command in the next race.
contender() {
	contenders+=("$1")
	contender_commands+=("$(shell_words "${@:2}")")
}

# race TITLE: times the contenders in turns, and makes a table of them against the first. Short
# commands get more runs.
race() {
	local round index words started=$SECONDS
	say "$study: $1"
	rm -f "$scratch"/*.times
	for ((round = 0; round <= ${runs:-41}; round++)); do
		((round <= ${runs:-4} || SECONDS - started < 60)) || break
		for index in $(shuf -e "${!contenders[@]}"); do
			eval "words=(${contender_commands[index]})"
			time_command --runs 1 -- "${words[@]}" >"$scratch/turn" ||
				die "${contenders[index]} failed: $(tail -n 1 "$scratch/log")"
			# Round 0 is the warm-up.
			((round == 0)) || cat "$scratch/turn" >>"$scratch/$index.times"
		done
	done
	for index in "${!contenders[@]}"; do
		raced[${contenders[index]}]=$(merge_times "$scratch/$index.times")
		add_row race "$study: $1" "${contenders[index]}" "${raced[${contenders[index]}]}"
	done
	contenders=() contender_commands=()
}

# wall_of NAME, cpu_of NAME: the seconds of a contender's fastest run in its latest race.
wall_of() {
	jq .wall.min <<<"${raced[$1]}"
}

cpu_of() {
	jq .least_cpu <<<"${raced[$1]}"
}

# source_study FOLDER
source_study() {
	scratch=$1 environment=() contenders=() contender_commands=()
	declare -gA raced=()
	# shellcheck source=/dev/null
	. "$repo/benchmarks/studies/$study.sh"
}

run_own_study() {
	local study=$1 folder=$scratch/study-$1 status
	mkdir "$folder"
	# Not in a condition, where bash would ignore errors inside the study.
	set +e
	(set -e && source_study "$folder")
	status=$?
	set -e
	rm -rf "$folder"
	if ((status)); then
		echo "the study ended with status $status" >"$scratch/log"
		add_failure study "$study" "its own commands"
	fi
}
