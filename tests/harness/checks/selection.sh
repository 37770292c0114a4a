#!/usr/bin/env bash
# Choosing tests, and refusing bad choices.
# shellcheck source=tests/harness/checks/common.bash
. "$(dirname "$0")/common.bash"

suites() {
	"$conform" --list "$@" | cut -d/ -f1 | sort -u
}

diff <("$conform" --list | sort) <(for i in 1 2 3; do "$conform" --list --shard $i/3; done | sort)
diff <(suites) <(suites --quick)
[[ $(suites --suite c) == c ]] || fail "--suite c selects other suites"
[[ $("$conform" --list --allocator musl | cut -d: -f2 | sort -u | xargs) == 'musl-dynamic musl-static' ]] ||
	fail "--allocator musl selects others"
! "$conform" --list --engine preload | grep -e glibc-static -e musl-static ||
	fail "preloading cannot see static programs"

expect 0 c/realloc:glibc-static:gcc-O2 "$conform" --list realloc:glibc-static
expect 2 "'nothing' selects no test" "$conform" c/realloc nothing
expect 2 "'hoard' selects no test" "$conform" --allocator hoard
expect 2 'together select no test' "$conform" --suite rust --allocator musl
expect 2 'from 1 to N' "$conform" --shard 3/2
expect 2 'positive whole number' "$conform" --deadline soon
expect 2 'unknown option --bogus' "$conform" --bogus
expect 2 'no tracker is named' "$conform" --tracker bogus
expect 2 'holds no fixtures' "$conform" --bundle "$scratch/none"
expect 2 'cannot write' "$conform" --junit "$scratch/none/results.xml" c/realloc
