# A tag such as v1.2.3 publishes the archives, the image, the chart and their SBOMs.
name: release

on:
  push:
    tags: ['v[0-9]*']

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
      charts: ${{ steps.names.outputs.charts }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Compare the tag with the version
        id: names
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "landfall").version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has $version; tag v$version instead"
            exit 1
          fi
          {
            echo "version=$version"
            echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "charts=oci://ghcr.io/${GITHUB_REPOSITORY,,}/charts"
          } >>"$GITHUB_OUTPUT"
      - name: List the crates
        uses: anchore/sbom-action@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
        with:
          file: Cargo.lock
          output-file: landfall-crates.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: crates
          path: landfall-crates.spdx.json
          if-no-files-found: error

  archive:
    needs: check
    strategy:
      matrix:
        # With zig's linker, the program needs no newer glibc than RHEL 8 and Debian 10 have.
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu.2.28, tool: cargo-zigbuild}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu.2.28, tool: cargo-zigbuild}
          - {runner: macos-15-intel, target: x86_64-apple-darwin, tool: cargo}
          - {runner: macos-15, target: aarch64-apple-darwin, tool: cargo}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: matrix.tool == 'cargo-zigbuild'
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install cargo-zigbuild==0.24.1 ziglang==0.17.1
          echo "$RUNNER_TEMP/zig/bin" >>"$GITHUB_PATH"
      - id: build
        uses: taiki-e/upload-rust-binary-action@f0d45ae91ee7b8ee928de7a9d04d893a08bcbec6 # v1.30.2
        with:
          bin: landfall
          package: landfall
          locked: true
          target: ${{ matrix.target }}
          build-tool: ${{ matrix.tool }}
          archive: $bin-$tag-$target
          leading-dir: true
          include: README.md,CHANGELOG.md,deploy,docs,examples
          # The last job uploads it, so that no dependency is compiled with the right to write a release.
          dry-run: true
          dry-run-intended: true
      - name: Run what is in the archive
        env:
          NAME: ${{ steps.build.outputs.archive }}
          VERSION: ${{ needs.check.outputs.version }}
        run: |
          tar -xzf "$NAME.tar.gz" -C "$RUNNER_TEMP"
          test "$("$RUNNER_TEMP/$NAME/landfall" --version)" = "landfall $VERSION"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ steps.build.outputs.archive }}
          path: ${{ steps.build.outputs.tar }}
          if-no-files-found: error

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      IMAGE: ${{ needs.check.outputs.image }}:${{ needs.check.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build
        run: |
          docker build --file deploy/Dockerfile --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
      - name: Run each program as an arbitrary user
        run: |
          docker run --rm --read-only --network none --user 1000680000:0 --entrypoint sh "$IMAGE" -ec '
            landfall --version
            helm version
            kustomize version
            sops --version --disable-version-check
            git --version
            ssh -G localhost >/dev/null'
      - name: List its packages and crates
        uses: anchore/sbom-action@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
        with:
          image: docker:${{ env.IMAGE }}
          output-file: landfall-image-${{ matrix.architecture }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: image-${{ matrix.architecture }}
          path: landfall-image-${{ matrix.architecture }}.spdx.json
          if-no-files-found: error
      - uses: docker/login-action@650006c6eb7dba73a995cc03b0b2d7f5ca915bee # v4.2.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker push "$IMAGE"

  publish:
    needs: [check, archive, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.check.outputs.version }}
      IMAGE: ${{ needs.check.outputs.image }}
      CHARTS: ${{ needs.check.outputs.charts }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: assets
          merge-multiple: true
      - name: Add the chart, the checksums and the notes
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|" deploy/chart/values.yaml
          grep -qxF "  repository: $IMAGE" deploy/chart/values.yaml
          helm package deploy/chart --destination assets
          (cd assets && sha256sum -- landfall-* >SHA256SUMS)
          awk '/^## / { is_ours = ($2 == ENVIRON["VERSION"]); next } is_ours' CHANGELOG.md >notes.md
          test -s notes.md
      - uses: docker/login-action@650006c6eb7dba73a995cc03b0b2d7f5ca915bee # v4.2.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "assets/landfall-$VERSION.tgz" "$CHARTS"
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "$VERSION" --notes-file notes.md assets/*
