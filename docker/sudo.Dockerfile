# Both sudos, and a user who may use them.
ARG BASE=debian:13
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        passwd sudo sudo-rs \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --groups users tester \
    && echo 'tester ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers
