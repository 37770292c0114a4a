#!/usr/bin/env bash
# Every entry point in the tracker's table is called by a fixture.
# shellcheck source=tests/harness/checks/common.bash
. "$(dirname "$0")/common.bash"

# A feature that memtrack is not said to offer would quietly take a fixture out of ctest.
expect 0 "The suite has $("$conform" --list --engine bpf | wc -l) tests" "$conform" --table coverage

# Linked dynamically, a program's symbol table holds only what its own code names.
"$conform" --compile bundle --strict --variant gcc-O2 --allocator '*-dynamic' \
	c/entry_points c/pvalloc c/free_sized 'c/*_api' 'c/mimalloc_*' 'c/jemalloc_*' cpp/operators
find bundle/programs -type f -executable -exec nm --format=just-symbols {} + |
	sed 's/@.*//' | sort -u >called
sed -n 's/^ENTRY_POINT("\([^"]*\)".*/\1/p' "$checkout/memtrack/binary/allocators/entry_points.def" |
	sort -u >known
[[ -s known ]] || fail "no entry point was read from the table"
missing=$(comm -23 known called)
[[ -z $missing ]] || fail "no fixture calls these entry points:" "$missing"
