#!/usr/bin/env bash
# What an adapter says about itself: mistakes are refused, and it is judged on what it declares.
# shellcheck source=tests/harness/checks/common.bash
. "$(dirname "$0")/common.bash"

mkdir mine
cat >mine/many.c <<'END'
#include "fixture.h"

FRAME void fill(void)
{
	// EXPECT: 10000 times {
	for (int i = 0; i < 10000; i++)
		keep(malloc(100)); // EXPECT: alloc a 100 at fill < main
	// EXPECT: }
}

int main(void)
{
	BEGIN(main);
	fill();
	END();
}
END
cat >adapter <<'END'
#!/bin/sh
case $1 in
describe) printf 'offers: %s\n%b\n' "${OFFERS-totals}" "${ALSO-}" ;;
record) shift 2 && echo "asked: $CONFORM_SAMPLE_BYTES$CONFORM_LEAK_CHECK" >&2 && exec "$@" ;;
events)
	stack='"stack":[{"function":"fill"},{"function":"main"}]'
	echo "{\"type\":\"site\",\"count\":${COUNT-10000},\"bytes\":${BYTES-1000000},${MORE-}$stack}"
	eval "${AFTER-}"
	;;
esac
END
chmod +x adapter
run=("$conform" --tracker ./adapter mine/many.c)

expect 0 'PASS ' "${run[@]}"
expect 0 'PASS ' env OFFERS=$'totals\tleaks \r' MORE='"leaked_count":10000,"leaked_bytes":1000000,' "${run[@]}"
expect 2 "offers 'total', which is no feature" env OFFERS='total cfi' "${run[@]}"
expect 2 "offers 'events,cfi'" env OFFERS=events,cfi "${run[@]}"
expect 2 'nothing to compare' env OFFERS='lines cfi' "${run[@]}"
expect 2 'nothing to compare' env OFFERS= "${run[@]}"
expect 2 "the allocator 'jemaloc'" env ALSO='allocators: glibc jemaloc' "${run[@]}"
expect 2 'sizes: rounded' env ALSO='sizes: round' "${run[@]}"
expect 2 'such as 512K' env ALSO='sample-bytes: often' "${run[@]}"

expect 1 'not offered: the allocator glibc-dynamic' env ALSO='allocators: jemalloc' "${run[@]}"
expect 0 'PASS ' env ALSO='allocators: jemalloc *-dynamic' "${run[@]}"

expect 1 'FAIL ' env BYTES=1120000 "${run[@]}"
expect 0 'PASS ' env BYTES=1120000 ALSO='sizes: rounded' "${run[@]}"
expect 1 'FAIL ' env BYTES=2000000 ALSO='sizes: rounded' "${run[@]}"
expect 1 'FAIL ' env BYTES=999999 ALSO='sizes: rounded' "${run[@]}"

# About 930 samples, so the standard error is 3%.
expect 0 'PASS ' env COUNT=9000 BYTES=1100000 ALSO='sample-bytes: 1K' "${run[@]}"
expect 1 'FAIL ' env COUNT=7500 BYTES=750000 ALSO='sample-bytes: 1K' "${run[@]}"
expect 1 'too small to sample' env COUNT=0 BYTES=0 ALSO='sample-bytes: 512K' "${run[@]}"

# with LINE: runs the fixture with one more line at its end.
with() {
	{ cat mine/many.c && echo "$1"; } >mine/other.c
	"$conform" --tracker ./adapter mine/other.c
}
expect 2 "'inline' is no feature" with '// REQUIRES: inline'
expect 1 'not offered: sampling' with '// SAMPLE: 1K'
OFFERS='totals sampling' COUNT=9000 expect 0 'PASS ' with '// SAMPLE: 1K'
OFFERS='totals sampling' COUNT=10 expect 1 'asked: 1024' with '// SAMPLE: 1K'

export OFFERS=leak-check
expect 1 'not offered: totals' "${run[@]}"
expect 0 'PASS ' with '// REQUIRES: leak-check'
expect 1 'unreachable-bytes=0' with '// LOST: a'
expect 2 'no earlier line allocates' with '// LOST: b'
export MORE='"unreachable_bytes":1000000,"indirect_bytes":1000000,'
expect 1 'FAIL ' with '// REQUIRES: leak-check'
expect 0 'PASS ' with '// LOST: a'
expect 0 'PASS ' with '// LOST: a indirect'
expect 1 'indirect-bytes=0' with '// LOST: a direct'
unset OFFERS MORE

expect 2 'no function named fil;' with 'int later; // EXPECT: alloc b 1 at fil < main'
expect 2 'no function named mian;' with 'int later; // EXPECT: alloc b 1 at fill < mian'

# After a mismatch the adapter may still write all that it has.
expect 1 'line 2 from the adapter' env AFTER="yes 'not JSON' | head -c 1000000 && touch $scratch/whole" "${run[@]}"
[[ -e whole ]] || fail "the adapter's pipe was closed early"
