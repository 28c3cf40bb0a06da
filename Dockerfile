FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin agnap

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 4400 agnap \
    && install --directory --owner agnap --mode 700 /srv/agnap /srv/agnap/data /srv/agnap/keys
COPY --from=build /src/target/release/agnap /usr/local/bin/agnap
USER agnap
WORKDIR /srv/agnap
EXPOSE 4400 4401
CMD ["agnap", "--help"]
