# A userland cell: one distribution's compilers, C library and allocators. The static memtrack and
# memtrack-conform are mounted in when it runs.
ARG BASE=debian:12
FROM ${BASE}
ARG EXTRA_PACKAGES=

# Debian 11 has no mimalloc, and its Rust for the 2021 edition is rustc-web.
RUN apt-get update \
    && rustc=$(grep -q '^11' /etc/debian_version && echo rustc-web || echo rustc) \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        gcc g++ clang "$rustc" musl-dev libc6-dev libjemalloc-dev libgoogle-perftools-dev \
        '?exact-name(libmimalloc-dev)' strace nodejs python3 $EXTRA_PACKAGES \
    && rm -rf /var/lib/apt/lists/*
