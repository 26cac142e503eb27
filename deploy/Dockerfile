# From the repository's root: docker build -f deploy/Dockerfile -t landfall .

FROM docker.io/library/rust:1.95.0-bookworm AS build
# It lists the linked crates in the program, where scanners and the SBOM find them.
RUN cargo install --locked --debug cargo-auditable@0.7.8
WORKDIR /src
COPY . .
RUN cargo auditable build --release --locked && cp target/release/landfall /landfall

# conda-forge's builds, which the tests run too.
FROM docker.io/mambaorg/micromamba:2.9.0 AS renderers
RUN micromamba create --yes --prefix /tmp/renderers --override-channels --channel conda-forge \
    kubernetes-helm==4.2.0 kustomize==5.8.1 go-sops==3.13.1

FROM docker.io/library/debian:13.8-slim
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home landfall \
    && install --directory --owner landfall --group root --mode 0770 /data
# These have no exact versions, since Debian withdraws one when it ships a security fix.
# ssh refuses to run as a user that has no name, so libnss-unknown gives every id one. After that,
# useradd finds every id taken.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git libnss-unknown openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=renderers --chown=0:0 --chmod=755 /tmp/renderers/bin/helm /tmp/renderers/bin/kustomize /tmp/renderers/bin/sops /usr/local/bin/
COPY --from=build /landfall /usr/local/bin/
# Any other user works too if it is in group 0, as on OpenShift.
USER 10001:10001
ENV HOME=/data LANDFALL_DATA_DIR=/data
VOLUME /data
EXPOSE 8420
# tini collects the helpers that git leaves behind when it is stopped.
ENTRYPOINT ["tini", "--", "landfall"]
CMD ["serve"]
