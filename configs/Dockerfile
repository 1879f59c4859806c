# From the repository's root: docker build -f configs/Dockerfile -t leaderlens:0.2.0 .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --path . --root /out

FROM debian:bookworm-slim
# nftables is for the transparent route, and the certificates for --broker-tls.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcap2-bin nftables \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 9892 -g 9892 /var/lib/leaderlens
COPY --from=build /out/bin/leaderlens /usr/local/bin/leaderlens
# For --redirect-ports. It gives nothing unless the container is granted NET_ADMIN, and with +p alone,
# the binary still starts where that is dropped.
RUN setcap cap_net_admin+p /usr/local/bin/leaderlens
USER 9892:9892
ENV XDG_STATE_HOME=/var/lib
ENTRYPOINT ["leaderlens"]
CMD ["run"]
