# The S3 server of examples/backup.
ARG BASE=dxflrs/garage:v2.2.0
FROM ${BASE}
COPY garage.toml /etc/garage.toml
# Garage would log each request, with its signature.
ENV RUST_LOG=warn
CMD ["/garage", "server"]
