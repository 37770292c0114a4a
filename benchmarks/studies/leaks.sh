# shellcheck shell=bash disable=SC2154
# What --leak-check and --resident cost, beside valgrind and LeakSanitizer.

blocks=3000000
linked=$scratch/linked
cc -O2 -g "$repo/benchmarks/studies/linked.c" -o "$linked"
cc -O2 -g -fsanitize=leak "$repo/benchmarks/studies/linked.c" -o "$linked-lsan"
record=("$memtrack" record --engine preload -o "$scratch/trace")

# Prints the most memory that the recorder or the program took, and fails unless the leak was found.
checked_memory() {
	/usr/bin/time -f %M -o "$scratch/kib" "${record[@]}" --leak-check "$linked" "$1"
	[[ $("$memtrack" report --json "$scratch/trace" | jq .unreachable_bytes) == $(($1 * 32 / 100)) ]] ||
		die "the leak check did not find the lost list"
	echo $(($(<"$scratch/kib") * 1024))
}

contender untraced "$linked" $blocks
contender recorded "${record[@]}" "$linked" $blocks
contender checked "${record[@]}" --leak-check "$linked" $blocks
contender LeakSanitizer env LSAN_OPTIONS=exitcode=0 "$linked-lsan" $blocks
contender valgrind valgrind --leak-check=full "$linked" $blocks
race 'three million linked blocks'
target 'recording and checking against valgrind' "$(wall_of checked) / $(wall_of valgrind)" × 0.2

contender small "${record[@]}" --leak-check "$linked" $blocks
contender large "${record[@]}" --leak-check "$linked" $((blocks * 10))
race 'ten times the blocks'
target 'CPU time at ten times the blocks' "$(cpu_of large) / $(cpu_of small)" × 12
small=$(checked_memory $blocks)
large=$(checked_memory $((blocks * 10)))
figure "the recorder's memory for three million blocks" "$small" B
target 'memory at ten times the blocks' "$large / $small" × 12

contender recorded "${record[@]}" "$linked" 1000000 400
contender resident "${record[@]}" --resident "$linked" 1000000 400
race 'a million live blocks for some seconds'
target '--resident against recording without it' "$(wall_of resident) / $(wall_of recorded)" × 1.05
