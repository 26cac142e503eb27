#!/usr/bin/env bash
# Puts the client of version VERSION on PATH, from a release of REPOSITORY.
set -euo pipefail

fail() {
  echo "::error::$1"
  exit 1
}

[[ $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]] || fail "\`version\` must be three numbers, such as 1.2.3"
if [[ $(landfall --version 2>/dev/null) == "landfall $VERSION" ]]; then
  exit 0
fi
remedy="put landfall $VERSION on PATH in an earlier step"
[[ -n $REPOSITORY ]] || fail "a local copy of the action has no release to download; $remedy"

case $RUNNER_OS-$RUNNER_ARCH in
  Linux-X64) target=x86_64-unknown-linux-gnu ;;
  Linux-ARM64) target=aarch64-unknown-linux-gnu ;;
  macOS-X64) target=x86_64-apple-darwin ;;
  macOS-ARM64) target=aarch64-apple-darwin ;;
  *) fail "there is no client for $RUNNER_OS on $RUNNER_ARCH; use a Linux or macOS runner" ;;
esac

name=landfall-v$VERSION-$target
cd "$(mktemp -d "$RUNNER_TEMP/landfall.XXXXXX")"
for file in SHA256SUMS "$name.tar.gz"; do
  url=$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v$VERSION/$file
  curl --silent --show-error --fail --location --retry 3 --output "$file" "$url" ||
    fail "cannot download $url; check \`version\`, or $remedy"
done
sum=$(sha256sum "$name.tar.gz" 2>/dev/null || shasum --algorithm 256 "$name.tar.gz")
grep -qxF "$sum" SHA256SUMS || fail "$name.tar.gz does not match the release's SHA256SUMS, so it is not run"
tar -xzf "$name.tar.gz" "$name/landfall"
echo "$PWD/$name" >>"$GITHUB_PATH"
