#!/usr/bin/env bash
# Posts a file as a comment on PULL_REQUEST, in place of the earlier one with the same COMMENT_KEY.
set -euo pipefail

file=$1
issues=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues

github() {
  curl --silent --show-error --fail --header 'Accept: application/vnd.github+json' \
    --header @<(echo "Authorization: Bearer $COMMENT_TOKEN") "$@"
}

# In base64, no key can end the HTML comment.
marker=$(jq --null-input --raw-output '"<!-- landfall \(env.COMMENT_KEY | @base64) -->"')

earlier=''
for ((page = 1; ; page++)); do
  github --retry 3 --output "$file.page" "$issues/$PULL_REQUEST/comments?per_page=100&page=$page"
  # Anyone can write the marker, and could then edit the diff.
  earlier=$(jq --arg marker "$marker" \
    'first(.[] | select(.user.type == "Bot" and (.body | startswith($marker))) | .id)' "$file.page")
  if [[ -n $earlier || $(jq length "$file.page") -lt 100 ]]; then break; fi
done

# The server cuts a diff to fit GitHub's 65,536 characters, and leaves room for these lines.
jq --raw-input --slurp --arg marker "$marker" \
  --arg run "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" \
  '{body: "\($marker)\n\(.)\n[From this run](\($run))\n"}' "$file" >"$file.json"

body=(--header 'Content-Type: application/json' --data-binary "@$file.json" --output /dev/null)
if [[ -n $earlier ]]; then
  github "${body[@]}" --retry 3 --request PATCH "$issues/comments/$earlier"
else
  github "${body[@]}" "$issues/$PULL_REQUEST/comments"
fi
