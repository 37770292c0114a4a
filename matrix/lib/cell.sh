# shellcheck shell=bash disable=SC2154,SC2034
# What VM and container cells share: the static programs, the job, and the verdict.

list_cells() {
	awk '!/^#/ && NF { print $1 }' "$repo/matrix/cells.txt"
}

load_cell() {
	read -r cell kind release arch cpu < <(awk -v name="$1" '$1 == name && !/^#/' "$repo/matrix/cells.txt") ||
		die "no cell is named '$1'; choose from: $(list_cells | xargs)"
	[[ $arch != - ]] || arch=$(uname -m)
}

# Says what the verdict is if the next steps fail.
failing_as() {
	verdict=$1 detail=$2
}

conclude() {
	failing_as "$1" "${2-}"
	exit
}

# Every way out of a cell comes through here, so a cell that stops early cannot pass.
record_verdict() {
	local fact facts=() scope=full
	((!quick)) || scope=quick
	[[ ${#filters[@]} == 0 && ${#conform_words[@]} == 0 && -z $own_command$only_engine ]] || scope=partial
	for fact in kernel libc; do
		facts+=(--arg "$fact" "$(cat "$results/$fact" 2>/dev/null || true)")
	done
	jq -n --arg name "$label" --arg kind "$kind" --arg arch "$arch" --arg verdict "$verdict" \
		--arg detail "$detail" --arg scope "$scope" --arg accelerator "${accelerator-}" \
		--arg date "$(date -u +%F)" --argjson seconds $((SECONDS - started)) "${facts[@]}" \
		'$ARGS.named' >"$results/cell.json"
	rm -rf "$scratch"
	[[ $verdict == passed ]] && exit 0
	exit 1
}

# Passes on all but the lines of tests that passed, or that the engine offers nowhere.
show_output() {
	tee -a "$results/output.log" | { grep --line-buffered -avE '^PASS |^SKIP .*: not offered: ' || true; }
}

# build_static ARCH: sets $static to a folder with a static memtrack and memtrack-conform.
build_static() {
	local folder=$work/$1 options=()
	static=$folder/bin
	[[ $1 == "$(uname -m)" ]] ||
		options=(--toolchain "$repo/cmake/toolchain-$1.cmake" "-DCMAKE_SYSROOT=$userland/root")
	! have ccache || options+=(-DCMAKE_C_COMPILER_LAUNCHER=ccache)
	mkdir -p "$folder"
	quietly flock "$folder" cmake -S "$repo" --preset static -B "$folder" "${options[@]}"
	quietly flock "$folder" cmake --build "$folder"
}

make_payload() {
	payload=$scratch/payload
	mkdir -p "$payload/bin"
	say "$label: building"
	build_static "$arch"
	cp "$static"/* "$payload/bin"
	cp -r "$static/../lib" "$payload"
}

write_job() {
	local job=(sh -c "$own_command")
	[[ -n $own_command ]] || suite_command
	cp "$repo/matrix/guest/job" "$payload"
	jq -rn '"set -- \($ARGS.positional | @sh)"' --args -- "${job[@]}" >"$payload/settings"
	[[ -n $own_command ]] || echo "engines='${only_engine:-bpf preload}'" >>"$payload/settings"
	if [[ -n $bpf_object ]]; then
		cp "$bpf_object" "$payload/extra.bpf.o"
		echo object=/payload/extra.bpf.o >>"$payload/settings"
	fi
	[[ -z $share ]] || cp -r "$share" "$payload/files"
	say "$label: running${accelerator:+ under $accelerator}"
}

# Prints each program that passes its budget. The first line of the budget that matches applies.
over_budget() {
	local program variant result instructions states stack pattern most
	while IFS=$'\t' read -r program variant result instructions states stack _; do
		[[ $result == ok ]] || continue
		while read -r pattern most; do
			# shellcheck disable=SC2053
			[[ $pattern != '#'* && $program == $pattern ]] && break
		done <"$budget"
		read -ra most <<<"${most:-0 0 0}"
		if ((${instructions/-/0} > most[0] || ${states/-/0} > most[1] || ${stack/-/0} > most[2])); then
			echo "$program ($variant) takes $instructions instructions, $states states and $stack" \
				"stack bytes; its budget is ${most[*]}"
		fi
	done <"$results/verifier.tsv"
}

judge_verifier() {
	local excess
	if [[ $(<"$results/verifier.status") != 0 ]]; then
		cat "$results/verifier.log" >&2
		excess=$(awk -F '\t' '$3 == "rejected" { print $1 " (" $2 ") was rejected"; exit }' "$results/verifier.tsv")
		conclude verifier-failure "${excess:-the programs could not be loaded}; see verifier.log"
	fi
	grep -q $'\tok\t' "$results/verifier.tsv" || conclude verifier-failure "no program was loaded"
	excess=$(over_budget)
	[[ -z $excess ]] || conclude over-budget "${excess%%$'\n'*}"
}

judge_job() {
	tabulate_junit
	[[ ! -s $results/verifier.status ]] || judge_verifier
	[[ -s $results/status ]] || conclude crash "the job did not finish; see output.log"
	[[ -n $own_command ]] || judge_cases
	[[ $(<"$results/status") == 0 ]] ||
		conclude test-failure "exit status $(<"$results/status"); see output.log"
	conclude passed
}

run_cell() {
	load_cell "$1"
	label=$cell started=$SECONDS
	((${#kernel_files[@]} == 0)) || label=custom-$arch
	results=$output/$label
	rm -rf "$results"
	mkdir -p "$results" "$work"
	scratch=$(mktemp -d "$work/scratch.XXXXXX")
	failing_as interrupted "it was stopped"
	trap record_verdict EXIT
	trap 'conclude interrupted "it was stopped"' INT TERM
	"run_${kind}_cell"
}
