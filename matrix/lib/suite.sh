# shellcheck shell=bash disable=SC2154,SC2034
# The harness's part in a cell: what it compiles, what it runs, and what may be skipped.

expected=$repo/matrix/expected.txt

# Sets $choice to the options that select the fixtures, and $conform to a harness for this host.
choose_fixtures() {
	choice=("${filters[@]}")
	((!quick)) || choice+=(--quick)
	local static
	build_static "$(uname -m)"
	conform=$static/memtrack-conform
}

# Sets $allocators to the folder of those that Debian does not ship, built only when needed.
get_allocators() {
	local listing prefix=()
	allocators=$cache/allocators/$arch
	mkdir -p "$allocators"
	[[ $arch == "$(uname -m)" ]] || prefix=("$arch-linux-gnu-")
	listing=$("$conform" --list-files "${choice[@]}")
	if [[ $listing =~ lib(mimalloc|jemalloc_je|jemalloc_rjem)\.a ]]; then
		"$repo/fixtures/build-allocators" "$allocators" "${prefix[@]}"
	fi
}

# A VM runs what the host compiled.
add_cross_bundle() {
	local bundle=$work/fixtures/$arch rustc=/usr/bin/rustc root=$userland/root options=()
	choose_fixtures
	get_allocators
	if [[ $arch != "$(uname -m)" ]]; then
		rustc=$work/rustc-$arch
		printf '#!/bin/bash\nexec /usr/bin/rustc --sysroot %q "$@"\n' "$root/usr" >"$rustc"
		chmod +x "$rustc"
		options=(--cross-prefix "$arch-linux-gnu-" --sysroot "$root" --musl "$root")
	fi
	# Signed return addresses; the instructions do nothing on a CPU without pointer authentication.
	[[ $arch != aarch64 ]] || options+=(--cflag=-mbranch-protection=standard)
	"$conform" --compile "$bundle" --strict --rustc "$rustc" --lib-dir "$allocators" "${options[@]}" \
		"${choice[@]}" | { grep -vE '^PASS |^[0-9]+ cells' >&2 || true; }
	cp -al "$bundle" "$payload/bundle"
	harness_options=(--bundle /payload/bundle --small --deadline 600
		--jobs $((guest_cpus + 1))) # tests often wait for probes to close
}

# A container compiles with its own compilers, C library and allocators.
add_fixture_sources() {
	choose_fixtures
	get_allocators
	cp -rL "$repo/fixtures" "$repo/matrix/container" "$payload"
	cp -r "$allocators" "$payload/allocators"
	# For the static mimalloc, in a userland that has none of its own.
	cp /usr/include/mimalloc.h "$payload/allocators"
	harness_options=(--fixtures /payload/fixtures --cache /compiled --lib-dir /payload/allocators
		--include-dir /payload/allocators --deadline 120)
}

# Prints "TEST-GLOB REASON" for each line of matrix/expected.txt with this outcome in this cell.
expectations() {
	local outcome cells rest
	while read -r outcome cells rest; do
		# shellcheck disable=SC2053
		[[ $outcome != "$1" || $label != $cells ]] || echo "$rest"
	done <"$expected"
}

suite_command() {
	local rule
	job=(memtrack-conform "${harness_options[@]}")
	while read -r rule; do
		job+=(--xfail "$rule")
	done < <(expectations xfail)
	job+=("${conform_words[@]}" "${choice[@]}")
}

# Adds the harness's results to cases.tsv: suite, name, outcome, message. The preload engine's count
# as one suite, and what that engine offers nowhere is not the cell's skip.
tabulate_junit() {
	compgen -G "$results/junit*.xml" >/dev/null || return 0
	awk -F '"' -v OFS='\t' '/<testcase / {
			suite = FILENAME ~ /junit-preload[^\/]*$/ ? "preload" : $2
			outcome = NF > 7 ? $8 : "pass"
			if (suite == "preload" && outcome == "skip" && $10 ~ /^not offered: /) outcome = "not offered"
			print suite, $4, outcome, $10
		}' "$results"/junit*.xml |
		sed "s/&#34;/\"/g; s/&#39;/'/g; s/&#60;/</g; s/&#62;/>/g; s/&#38;/\&/g" >>"$results/cases.tsv"
}

is_expected_skip() {
	local pattern
	while read -r pattern _; do
		# shellcheck disable=SC2053
		[[ $1 != $pattern ]] || return 0
	done < <(expectations skip)
	return 1
}

# A cell is green only if tests ran, none failed, and every skip was foreseen.
judge_cases() {
	local name outcome message failed
	grep -qs $'\tpass\t' "$results/cases.tsv" || conclude test-failure "no test passed; see output.log"
	failed=$(awk -F '\t' '$3 !~ /^(pass|skip|xfail|not offered)$/ { if (!count++) first = $2 }
		END { if (count) print count " failed, the first being " first }' "$results/cases.tsv")
	[[ -z $failed ]] || conclude test-failure "$failed"
	while IFS=$'\t' read -r _ name outcome message; do
		[[ $outcome != skip ]] || is_expected_skip "$name" ||
			conclude test-failure "$name skipped ($message), which matrix/expected.txt does not allow"
	done <"$results/cases.tsv"
}
