# shellcheck shell=bash
# The functions through which action/run talks to GitHub. Outside a workflow, they do nothing.

set_output() {
	echo "$1=$2" >>"${GITHUB_OUTPUT:-/dev/null}"
}

# Prints the last commit that the checked-out code shares with a branch. On a pull request, GitHub
# checks out a merge, so that is the branch's tip at the time.
merge_base() {
	local commit
	for commit in "$(git rev-parse --verify --quiet HEAD 2>/dev/null)" "${GITHUB_SHA-}"; do
		[[ $commit ]] || continue
		gh api "repos/$GITHUB_REPOSITORY/compare/$(jq -rn --arg name "$1" '$name | @uri')...$commit?per_page=1" \
			2>/dev/null | jq -er '.merge_base_commit.sha // empty' 2>/dev/null && return
	done
}

# fetch_baseline ARTIFACT FOLDER: prints, as Markdown, which run it took. It succeeds without making
# FOLDER when there is no baseline.
fetch_baseline() {
	[[ ${GITHUB_REPOSITORY-} ]] || return 0
	local branch=${INPUT_BASELINE_BRANCH:-main} base chosen run commit
	base=$(merge_base "$branch") || base=
	# A fork's pull request can come from a branch of the same name.
	chosen=$(gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$1&per_page=100" |
		jq -rs --arg branch "$branch" --arg this "${GITHUB_RUN_ID-}" --arg base "$base" '
			[.[].artifacts[] | select(.expired | not) | select(.workflow_run |
				.head_branch == $branch and .head_repository_id == .repository_id and
				(.id | tostring) != $this)]
			| max_by([.workflow_run.head_sha == $base, .created_at]) // empty
			| .workflow_run | "\(.id) \(.head_sha)"') || return
	[[ $chosen ]] || return 0
	read -r run commit <<<"$chosen"
	gh run download "$run" --repo "$GITHUB_REPOSITORY" --name "$1" --dir "$2" >&2 || return
	if [[ $commit == "$base" ]]; then
		printf 'The baseline is the run of the merge base, %.10s.\n\n' "$commit"
	elif [[ $base && $base == "${GITHUB_SHA-}" ]]; then
		printf "The baseline is this branch's latest run, of %.10s.\n\n" "$commit"
	else
		local reason="could not be found"
		[[ -z $base ]] || reason="${base:0:10} has no run"
		printf "**The merge base %s**, so the baseline is the base branch's latest run, of %.10s. " "$reason" "$commit"
		printf 'Some differences may come from other changes.\n\n'
	fi
}

link_to_run() {
	[[ -z ${GITHUB_RUN_ID-} ]] || printf '[Flame graphs, HTML reports and traces](%s)\n\n' \
		"${GITHUB_SERVER_URL-}/${GITHUB_REPOSITORY-}/actions/runs/$GITHUB_RUN_ID#artifacts"
}

# post_comment FILE MARKER: replaces the comment that starts with MARKER, or adds one.
post_comment() {
	local issues=repos/$GITHUB_REPOSITORY/issues old request
	old=$(gh api --paginate "$issues/$PULL_REQUEST/comments" |
		jq -rs --arg marker "$2" 'add | map(select(.body | startswith($marker))) | last.id // empty') ||
		return
	request=(--method POST "$issues/$PULL_REQUEST/comments")
	[[ -z $old ]] || request=(--method PATCH "$issues/comments/$old")
	# GitHub refuses a comment of more than 65,536 characters.
	jq -Rs '{body: .[:65000]}' "$1" | gh api "${request[@]}" --input - >/dev/null
}

# Prints a file without letting the runner take a function's name for a workflow command.
show_in_log() {
	local token=memtrack-$RANDOM$RANDOM$RANDOM
	[[ -z ${GITHUB_ACTIONS-} ]] || echo "::stop-commands::$token"
	cat "$1"
	[[ -z ${GITHUB_ACTIONS-} ]] || echo "::$token::"
}
