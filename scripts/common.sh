# shellcheck shell=bash
# Helpers for the repository's scripts. Source it; it sets $repo and $cache.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Outside the checkout, so that a fresh clone does not download everything again.
# shellcheck disable=SC2034
cache=${MEMTRACK_CACHE:-${XDG_CACHE_HOME:-${HOME:-/var/tmp}/.cache}/memtrack}

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
	say "$@"
	exit 2
}

have() {
	command -v "$1" >/dev/null
}

# Prints the calling script's opening comment.
usage() {
	sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Variables go through env because sudo resets PATH and sudo-rs ignores -E.
as_root() {
	if ((EUID == 0)); then
		"$@"
		return
	fi
	have sudo || die "'$1' needs root and there is no sudo; install sudo, or run this as root"
	local name kept=()
	for name in PATH LANG CI "${!MEMTRACK_@}"; do
		[[ -v $name ]] && kept+=("$name=${!name}")
	done
	sudo env "${kept[@]}" "$@"
}

# require LIST PROGRAM...: LIST is the file in packages/ that provides the programs.
require() {
	local list=$1 program
	shift
	for program; do
		have "$program" || die "$program is missing; run $repo/dev install $list"
	done
}

# Runs a command and shows its output only if it fails.
quietly() {
	local output status=0
	output=$("$@" 2>&1) || status=$?
	((status == 0)) || printf '%s\n' "$output" >&2
	return "$status"
}

# conda_forge NAME PACKAGE...: installs them in the cache once, and prints where. It fails with
# status 77 if that needs micromamba and there is none.
conda_forge() {
	local prefix=$cache/conda/$1
	if [[ ! -e $prefix/.complete ]]; then
		have micromamba || return 77
		rm -rf "$prefix"
		quietly micromamba create -y -p "$prefix" --override-channels -c conda-forge "${@:2}" || return 1
		touch "$prefix/.complete"
	fi
	echo "$prefix"
}

# replace_section FILE NAME: puts stdin between the lines <!-- NAME --> and <!-- /NAME --> of FILE.
replace_section() {
	local file=$1 open="<!-- $2 -->" close="<!-- /$2 -->" text
	grep -qxF "$open" "$file" || die "$file has no line $open"
	grep -qxF "$close" "$file" || die "$file has no line $close"
	text=$(sed "/^$open\$/q" "$file" && cat && sed -n "\|^$close\$|,\$p" "$file")
	printf '%s\n' "$text" >"$file"
}
