# shellcheck shell=bash
# Bash completion for memtrack; zsh can load it after `autoload bashcompinit && bashcompinit`.
# Commands and flags are read from --help, so they are always those of the installed release.

_memtrack_words() {
	local program=$1 previous=$2 command=${COMP_WORDS[1]} current=${COMP_WORDS[COMP_CWORD]}
	if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
		"$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
		echo --help --version
		return
	fi
	case $command:$previous in
	*:--metric) echo peak leaked allocated count temporary mapped samples live growth unreachable indirect resident pinned resident-mapped held ;;
	*:--engine) echo auto bpf preload ;;
	*:--call-graph) echo dwarf fp ;;
	top:--sort) echo live growth rate ;;
	region:region) echo start stop ;;
	export:--format) echo jsonl folded svg html pprof heaptrack codspeed ;;
	diff:--format) echo text markdown json svg ;;
	ab:--format) echo text markdown json tsv ;;
	*)
		[[ $current == -* ]] || return 0
		"$program" help "$command" 2>/dev/null | sed -nE 's/^  (-., )?(--[a-z-]+).*/\2/p'
		echo --help
		;;
	esac
}

# An empty reply falls back to file names.
_memtrack() {
	local i
	COMPREPLY=()
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$2")
		return
	done
	mapfile -t COMPREPLY < <(compgen -W "$(_memtrack_words "${1/#\~/$HOME}" "$3")" -- "$2")
}

complete -o default -F _memtrack memtrack
