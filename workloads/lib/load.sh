# shellcheck shell=bash disable=SC2034,SC2154
# Gives a shell script the workloads of benchmarks/memtrack_benchmarks/workloads.py.

build=${MEMTRACK_BUILD:-$repo/build}

# load_workload NAME: sets the arrays $command and $environment, and the file $output.
load_workload() {
	local settings
	settings=$("$repo/workloads/run" --shell "$scratch" "$1") || exit
	eval "$settings"
}

make_scratch() {
	scratch=$(mktemp -d -t memtrack-workload.XXXXXX)
	trap 'rm -rf "$scratch"' EXIT
}

# Joins words into one line that any POSIX shell splits back into them.
shell_words() {
	jq -rn '$ARGS.positional | @sh' --args -- "$@"
}
