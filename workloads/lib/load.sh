# shellcheck shell=bash disable=SC2034,SC2154
# A workload is a file NAME.sh that, given $programs and $scratch, sets:
#   description   one line, in Markdown
#   command       an array
#   environment   an array of NAME=VALUE (optional)
#   output        a file that the command writes; it is emptied before each run (optional)
#   processes     how many the command makes, if more than one
#   threads       likewise
#   only_pairs    set if it calls only malloc and free, so that the floors apply
#   only_tools    the built-in tools that benchmarks time it under, if not all
#   rounds        how often benchmarks time it, if it is too noisy for their default
#   cache_mib     how much page cache it fills, if that is a lot

build=${MEMTRACK_BUILD:-$repo/build}
programs=$build/workloads

list_workloads() {
	basename -s .sh "$repo"/workloads/*.sh
}

load_workload() {
	[[ $1 != */* && -f $repo/workloads/$1.sh ]] ||
		die "no workload is named '$1'; choose from: $(list_workloads | xargs)"
	environment=() output=$scratch/unused processes=1 threads=1 only_pairs='' only_tools='' rounds='' cache_mib=0
	# shellcheck source=/dev/null
	. "$repo/workloads/$1.sh"
	: >"$output"
}

make_scratch() {
	scratch=$(mktemp -d -t memtrack-workload.XXXXXX)
	trap 'rm -rf "$scratch"' EXIT
}

# Joins words into one line that any POSIX shell, and hyperfine, splits back into them.
shell_words() {
	jq -rn '$ARGS.positional | @sh' --args -- "$@"
}
