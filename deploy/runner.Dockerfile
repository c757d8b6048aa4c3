# An image for jobs, with GitHub's runner in /home/runner. A release's page gives its version and SHA-256:
#   docker build -f deploy/runner.Dockerfile -t runyard-runner \
#     --build-arg RUNNER_VERSION=... --build-arg RUNNER_SHA256=... deploy
ARG BASE=ubuntu:24.04
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates curl git jq sudo unzip zstd \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1001 --user-group --create-home --shell /bin/bash runner \
    && echo 'runner ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/runner

ARG RUNNER_VERSION
ARG RUNNER_SHA256
WORKDIR /home/runner
RUN : "${RUNNER_VERSION:?pass it with --build-arg}" "${RUNNER_SHA256:?pass it with --build-arg}" \
    && arch=$(dpkg --print-architecture | sed s/amd64/x64/) \
    && curl --fail --silent --show-error --location --output /tmp/runner.tar.gz \
        "https://github.com/actions/runner/releases/download/v${RUNNER_VERSION}/actions-runner-linux-${arch}-${RUNNER_VERSION}.tar.gz" \
    && echo "${RUNNER_SHA256}  /tmp/runner.tar.gz" | sha256sum --check \
    && tar --extract --file /tmp/runner.tar.gz \
    && DEBIAN_FRONTEND=noninteractive bin/installdependencies.sh \
    && chown -R runner:runner . \
    && rm -rf /tmp/runner.tar.gz /var/lib/apt/lists/*
USER 1001:1001
