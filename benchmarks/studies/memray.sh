# shellcheck shell=bash disable=SC2154
# What --python and --python-objects cost, beside conda-forge's memray in the same interpreter.

status=0
prefix=$(conda_forge memray memray numpy) || status=$?
if ((status == 77)); then
	add_row omitted memray '' '{"reason": "it comes from conda-forge, and micromamba is missing"}'
	exit 0
fi
((status == 0)) || die "memray could not be installed"
python=$prefix/bin/python
memray=("$python" -m memray run --quiet --force --native -o "$scratch/memray.bin")
export OPENBLAS_NUM_THREADS=1

# compare SCRIPT TITLE
compare() {
	local script=$repo/benchmarks/studies/python/$1 mode
	contender untraced "$python" "$script"
	for mode in python python-objects; do
		contender "memtrack --$mode" "$memtrack" record "--$mode" -o "$scratch/$mode" -- "$python" "$script"
	done
	contender 'memray --native' "${memray[@]}" "$script"
	contender 'memray --native --trace-python-allocators' "${memray[@]}" --trace-python-allocators "$script"
	race "$2"
	for mode in python python-objects; do
		"$memtrack" report --json --metric peak "$scratch/$mode" |
			jq -e --arg script "$script" '.complete and .lines[0].file == $script' >/dev/null ||
			die "--$mode did not name a line of $1"
	done
	figure "$2: untraced against memray --native" "$(wall_of untraced) / $(wall_of 'memray --native')" ×
	target "$2, --python against memray" \
		"$(wall_of 'memtrack --python') / $(wall_of 'memray --native')" × 0.5
	target "$2, --python-objects against memray" \
		"$(wall_of 'memtrack --python-objects') / $(wall_of 'memray --native --trace-python-allocators')" × 0.5
}

compare objects.py 'a million objects'
compare arrays.py 'small numpy arrays'
