# From the repository's root:  docker build -f deploy/Dockerfile -t tristream .

# It needs a shell, coreutils, grep and ldd; and Rust and a C compiler unless BINARY is given.
ARG BUILD_IMAGE=rust:1.95-bookworm

FROM ${BUILD_IMAGE} AS build
# A finished binary within BUILD_IMAGE, to use instead of compiling.
ARG BINARY=
# Any value adds tristream-sql, which takes far longer to compile. One beside BINARY is always taken.
ARG WITH_SQL=
COPY . /source
WORKDIR /source
RUN if [ -z "$BINARY" ]; then cargo build --release --locked; fi
RUN if [ -z "$BINARY" ] && [ -n "$WITH_SQL" ]; then \
        cargo build --release --locked --manifest-path sql/Cargo.toml --target-dir target; \
    fi
RUN built=${BINARY:-target/release/tristream} \
 && install -D "$built" /image/usr/local/bin/tristream \
 && if [ -f "$built-sql" ]; then install "$built-sql" /image/usr/local/bin/tristream-sql; fi \
 && for library in $(ldd /image/usr/local/bin/* | grep -o '\s/[^ ]*'); do \
        install -D "$library" "/image$library" || exit; \
    done \
 && roots=/etc/ssl/certs/ca-certificates.crt \
 && if [ -e "$roots" ]; then install -D -m 644 "$roots" "/image$roots"; fi \
 && install -d -o 10001 -g 10001 -m 700 /image/data /image/secrets

FROM scratch
COPY --from=build /image/ /
USER 10001:10001
ENV TRISTREAM_DATA_DIR=/data TRISTREAM_LISTEN=0.0.0.0:4567
EXPOSE 4567
HEALTHCHECK --interval=2s --timeout=5s --start-period=60s --retries=5 \
    CMD ["/usr/local/bin/tristream", "cluster", "ready"]
ENTRYPOINT ["/usr/local/bin/tristream"]
CMD ["serve"]
