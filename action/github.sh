# shellcheck shell=bash
# The functions through which action/run talks to GitHub. Outside a workflow, they do nothing.

set_output() {
	echo "$1=$2" >>"${GITHUB_OUTPUT:-/dev/null}"
}

# fetch_baseline ARTIFACT FOLDER: succeeds without making FOLDER when there is no baseline.
fetch_baseline() {
	[[ ${GITHUB_REPOSITORY-} ]] || return 0
	local run
	# A fork's pull request can come from a branch of the same name.
	run=$(gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$1&per_page=100" |
		jq -rs --arg branch "${INPUT_BASELINE_BRANCH:-main}" --arg this "${GITHUB_RUN_ID-}" '
			[.[].artifacts[] | select(.expired | not) | select(.workflow_run |
				.head_branch == $branch and .head_repository_id == .repository_id and
				(.id | tostring) != $this)]
			| max_by(.created_at) | .workflow_run.id // empty') || return
	[[ -z $run ]] || gh run download "$run" --repo "$GITHUB_REPOSITORY" --name "$1" --dir "$2" >&2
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
