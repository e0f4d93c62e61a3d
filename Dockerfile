FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
# Cargo refuses a manifest whose tests are missing, although it builds none of them.
COPY tests tests
# Static, so that the one binary runs in `scratch` and in every database image. Packed relocations need glibc 2.36, and
# save each process 2 MiB.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS='-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs' cargo build --locked --release --bin database-operator --target "$target" \
    && cp "target/$target/release/database-operator" /database-operator

FROM scratch
COPY --from=build /database-operator /database-operator
USER 65532:65532
ENTRYPOINT ["/database-operator"]
