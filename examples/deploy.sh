#!/usr/bin/env bash
# Deploys with nothing but curl and jq, shows the progress, and fails if the rollout does.
#
#   LANDFALL_URL=… LANDFALL_TOKEN=… deploy.sh FILE NAMESPACE RELEASE
set -euo pipefail

file=${1:?the manifests} namespace=${2:?the namespace} release=${3:?the release}
url=${LANDFALL_URL:-http://127.0.0.1:8420}
answer=$(mktemp)
trap 'rm -f "$answer"' EXIT

# The token goes in by a file descriptor, since other users can read a command line.
call() {
  curl --silent --show-error --fail-with-body \
    --header @<(if [[ -n ${LANDFALL_TOKEN:-} ]]; then echo "Authorization: Bearer $LANDFALL_TOKEN"; fi) "$@"
}

# The key makes it safe for curl to send the request again.
if ! call --retry 5 --retry-connrefused --output "$answer" \
  --header "Idempotency-Key: $(date +%s)-$$-$RANDOM" --data-binary "@$file" \
  "$url/v1/jobs?namespace=$namespace&release=$release"; then
  cat "$answer" >&2
  exit 1
fi
job=$url$(jq -r .links.self "$answer")

# The log is only for reading. If it breaks off, the result below still decides.
call --no-buffer "$job/log" || true
call --retry 100 --retry-connrefused --retry-delay 1 --output "$answer" "$job/result?wait=30s" || exit 1
