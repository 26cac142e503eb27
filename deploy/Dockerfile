# From the repository's root: docker build -f deploy/Dockerfile -t landfall .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# The same builds of kustomize, helm and sops that the tests run.
FROM mambaorg/micromamba:2 AS renderers
RUN micromamba create --yes --prefix /tmp/renderers --override-channels --channel conda-forge kustomize=5 kubernetes-helm=4 go-sops=3

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home landfall \
    && install --directory --owner landfall --group landfall --mode 0700 /data
COPY --from=renderers /tmp/renderers/bin/kustomize /tmp/renderers/bin/helm /tmp/renderers/bin/sops /usr/local/bin/
COPY --from=build /src/target/release/landfall /usr/local/bin/
USER 10001:10001
ENV LANDFALL_DATA_DIR=/data
VOLUME /data
EXPOSE 8420
# tini collects the helpers that git leaves behind when it is stopped.
ENTRYPOINT ["tini", "--", "landfall"]
CMD ["serve"]
