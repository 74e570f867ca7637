ARG BASE=valkey/valkey:9.1
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=valkey
# Docker starts the health check here, which so must not be on the volume.
WORKDIR /
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["valkey-server"]
