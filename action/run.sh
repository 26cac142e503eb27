#!/usr/bin/env bash
# Runs the client with an OIDC token. action.yml sets the variables. It keeps to macOS's bash 3.2.
set -euo pipefail

fail() {
  echo "::error::$1"
  exit 1
}

[[ -n $LANDFALL_URL ]] || fail "\`url\` is empty; set it to the server's address"
[[ $COMMAND == diff || $COMMAND == deploy ]] || fail "\`command\` must be diff or deploy"
[[ $COMMENT == true || $COMMENT == false ]] || fail "\`comment\` must be true or false"
[[ -n ${ACTIONS_ID_TOKEN_REQUEST_URL:-} ]] ||
  fail "this job gets no OIDC token; give it the permission \`id-token: write\`, which a fork's pull request cannot have"

flags=()
while read -r line; do
  line=${line%$'\r'}
  [[ ! $line =~ ^-[A-Za-z-]+[[:space:]] ]] || fail "write each flag on a line of its own, as --flag=value"
  # The step would pass before the job has ended.
  [[ $line != --detach ]] || fail "the action waits for its job; remove --detach"
  if [[ -n $line ]]; then flags+=("$line"); fi
done <<<"$ARGUMENTS"
((${#flags[@]})) || fail "\`arguments\` is empty; name the manifests, as with --filename=k8s"

# A token goes in by a file descriptor, since other users can read a command line.
LANDFALL_TOKEN=$(
  curl --silent --show-error --fail --retry 3 --get --data-urlencode "audience=$AUDIENCE" \
    --header @<(echo "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN") "$ACTIONS_ID_TOKEN_REQUEST_URL" |
    jq --exit-status --raw-output .value
) || fail "GitHub gave no OIDC token; run the job again"
export LANDFALL_TOKEN
echo "::add-mask::$LANDFALL_TOKEN"

scratch=$(mktemp -d "$RUNNER_TEMP/landfall.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# The output quotes manifests and pods' logs, which the runner must not take for its own commands.
pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$pause"
code=0
if [[ $COMMAND == deploy ]]; then
  landfall deploy "${flags[@]}" 2>&1 || code=$?
else
  landfall diff --markdown "${flags[@]}" >"$scratch/diff" 2>"$scratch/errors" || code=$?
  cat "$scratch/diff" "$scratch/errors"
fi
echo "::$pause::"

if [[ $COMMAND == deploy ]]; then
  ((code == 0)) || fail "the deploy has not succeeded; the lines above say why"
  exit 0
fi

# 1 means differences. A failure is reported too, or the last commit's diff would seem to stand.
if ((code > 1)); then
  printf '### landfall: the diff failed\n\n' >"$scratch/diff"
  tail -n 20 "$scratch/errors" | tr -d '\r' | cut -c 1-1000 | sed 's/^/    /' >>"$scratch/diff"
elif ((code == 1)); then
  echo changed=true >>"$GITHUB_OUTPUT"
else
  echo changed=false >>"$GITHUB_OUTPUT"
fi
cat "$scratch/diff" >>"$GITHUB_STEP_SUMMARY"
if [[ $COMMENT == true && -n $PULL_REQUEST ]]; then
  bash "$(dirname "$0")/comment.sh" "$scratch/diff" ||
    fail "cannot comment; give the job the permission \`pull-requests: write\`, or set \`comment: false\`"
fi
((code <= 1)) || fail "the diff has failed; the lines above say why"
