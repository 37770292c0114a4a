# Each check is run as: CHECK MEMTRACK-CONFORM CHECKOUT
# shellcheck disable=SC2034 # the checks use these
set -euo pipefail
conform=$1 checkout=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

# expect STATUS TEXT COMMAND...
expect() {
	local status=0 output
	output=$("${@:3}" 2>&1) || status=$?
	[[ $status == "$1" && $output == *"$2"* ]] ||
		fail "${*:3}" "expected status $1 and '$2', got $status and:" "$output"
}
