# Comments the diff on a pull request, and deploys on a merge. It keeps no secret: each run proves
# who it is with an OIDC token. docs/ci.md has the two callers that this needs.
name: deploy

on:
  pull_request:
  push:
    branches: [main]

env:
  LANDFALL_URL: https://landfall.example.com
  OPTIONS: namespace=shop&release=shop&prune=true

jobs:
  landfall:
    # A pull request from a fork gets no OIDC token.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.id == github.event.repository.id
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4

      - name: Define how to call landfall
        # A token lasts minutes and a rollout may take longer, so each call gets a new one.
        run: |
          tar -czf "$RUNNER_TEMP/bundle.tgz" -C k8s .
          cat > "$RUNNER_TEMP/call.sh" <<'END'
          call() {
            token=$(curl -fsS -H "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" \
              "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=landfall" | jq -r .value)
            curl -sS --fail-with-body -H "Authorization: Bearer $token" "$@"
          }
          submit() {
            call --retry 5 -H "Idempotency-Key: $GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" -o job.json \
              --data-binary "@$RUNNER_TEMP/bundle.tgz" \
              "$LANDFALL_URL/v1/jobs?$OPTIONS&label=commit=$GITHUB_SHA&$1" || { cat job.json; exit 1; }
            job=$LANDFALL_URL$(jq -r .links.self job.json)
          }
          END
          echo "BASH_ENV=$RUNNER_TEMP/call.sh" >> "$GITHUB_ENV"

      - name: Comment the diff
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          submit action=diff
          call --retry 5 -o diff.md "${job:?}/diff?format=markdown&wait=1m" || { cat diff.md; exit 1; }
          gh pr comment "$NUMBER" --body-file diff.md --edit-last --create-if-none

      - name: Deploy
        if: github.event_name == 'push'
        run: |
          submit rollback_on_failure=true
          call -N "${job:?}/log" || true
          call --retry 5 -o result.json "$job/result?wait=30s" || { jq -r .detail result.json; exit 1; }
