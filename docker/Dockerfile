# memtrack for hosts that are not Debian. Build it from the top of the repository:
#   docker build -f docker/Dockerfile --target TARGET .
#
#   matrix     memtrack-matrix and its tools; matrix/in-container runs it
#   programs   only files, for --output type=local,dest=DIR: the static installation
#   suite      both, and the compilers for the suite
ARG BASE=debian:12

FROM ${BASE} AS base
WORKDIR /src
COPY packages packages
COPY scripts/common.sh scripts/install-packages scripts/

FROM base AS tools
RUN scripts/install-packages verify
ENTRYPOINT ["memtrack-matrix"]

# Nothing is compiled, so that this one is ready soon.
FROM tools AS matrix
COPY packages /usr/local/share/memtrack/packages
COPY matrix /usr/local/share/memtrack/matrix
RUN ln -s ../share/memtrack/matrix/memtrack-matrix /usr/local/bin/

FROM base AS build
RUN scripts/install-packages build
COPY . .
RUN cmake --preset static && cmake --build --preset static \
    && cmake --install build-static --prefix /out --strip

FROM scratch AS programs
COPY --from=build /out /

FROM tools AS suite
RUN scripts/install-packages test-suite
COPY --from=build /out /usr/local
