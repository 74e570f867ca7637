ARG BASE=nats:2.14-alpine
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=nats
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
# The official command names a config file whose routes have a published password.
CMD ["nats-server"]
