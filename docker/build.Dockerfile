# Builds the static memtrack and memtrack-conform, for a host whose own libbpf is too old:
#   docker build -f docker/build.Dockerfile --output type=local,dest=prebuilt .
ARG BASE=debian:12
FROM ${BASE} AS build

WORKDIR /src
COPY packages packages
COPY scripts scripts
RUN scripts/install-packages build
COPY . .
RUN cmake --preset static && cmake --build --preset static \
    && cmake --install build-static --prefix /out --strip

FROM scratch
COPY --from=build /out /
