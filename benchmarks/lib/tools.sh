# shellcheck shell=bash disable=SC2034,SC2154
# The tools that a workload runs under.

all_tools=(untraced bpf bpf-no-stacks bpf-rss preload heaptrack memleak floor floor-copy)
memtrack=${MEMTRACK_BINARY:-$build/bin/memtrack}
memleak_root=''

declare -A adapters=() # from a tool's name to its adapter's path

# add_adapter NAME: makes a tool of an adapter (docs/adapters.md), found as memtrack-conform finds it.
add_adapter() {
	local path=$1 name
	[[ $path == */* ]] || path=$repo/tests/adapters/$1.py
	[[ -f $path && -x $path ]] || die "no tracker is named '$1'; give an adapter's path, or one in tests/adapters"
	name=$(basename -s .py -- "$path" | tr -c 'A-Za-z0-9._\n-' _)
	[[ " ${all_tools[*]} " != *" $name "* ]] || name+=-adapter
	[[ ${adapters[$name]-} == '' || ${adapters[$name]} -ef $path ]] || die "two trackers are named '$name'; rename one"
	adapters[$name]=$(realpath -- "$path")
	[[ -n $(described "$name" offers) ]] || die "'$path describe' must print an 'offers:' line; see docs/adapters.md"
	tools+=("$name")
}

# described TOOL KEY: prints one line of what its adapter says about itself.
described() {
	"${adapters[$1]}" describe | sed -n "s/^$2: *//p"
}

# Sets $wrapper, $own_program (how the names of its processes start) and $trace.
load_tool() {
	trace=$scratch/trace own_program=memtrack
	local record=("$memtrack" record -o "$trace")
	case $1 in
	untraced) wrapper=() own_program='' ;;
	bpf) wrapper=("${record[@]}" --engine bpf --) ;;
	bpf-no-stacks) wrapper=("${record[@]}" --engine bpf --no-stacks --) ;;
	bpf-rss) wrapper=("${record[@]}" --engine bpf --rss --) ;;
	preload) wrapper=("${record[@]}" --engine preload --) ;;
	heaptrack) wrapper=(heaptrack -o "$trace") own_program=heaptrack ;;
	memleak) wrapper=("$repo/benchmarks/memleak" "$memleak_root") own_program=ld-linux ;;
	floor) wrapper=("$build/benchmarks/floor") own_program='' ;;
	floor-copy) wrapper=("$build/benchmarks/floor" --copy-stack) own_program='' ;;
	*)
		[[ -v adapters[$1] ]] || die "no tool is named '$1'; choose from: ${all_tools[*]}"
		wrapper=("${adapters[$1]}" record "$trace.folder") own_program=''
		mkdir -p "$trace.folder"
		;;
	esac
}

# Whether the tool can do the loaded workload's whole job. These two do not follow children.
tool_applies() {
	[[ -z $only_tools || -v adapters[$1] || " untraced $only_tools " == *" $1 "* ]] || return 1
	case $1 in
	heaptrack | memleak) ((processes == 1)) ;;
	floor) [[ -n $only_pairs ]] ;;
	floor-copy) [[ -n $only_pairs ]] && ((threads == 1)) ;;
	*) [[ ! -v adapters[$1] || $processes == 1 || " $(described "$1" offers) " == *' children '* ]] ;;
	esac
}

# Prints why a tool that is optional cannot run here, if it cannot.
why_unavailable() {
	load_tool "$1"
	case $1 in
	preload)
		"${wrapper[@]}" true 2>/dev/null || echo "this memtrack refuses --engine preload"
		;;
	heaptrack) have heaptrack || echo "heaptrack is not installed" ;;
	memleak) [[ -d $memleak_root ]] || echo "Debian 13's libbpf-tools could not be fetched" ;;
	*) [[ ! -v adapters[$1] ]] || described "$1" unavailable ;;
	esac
}
