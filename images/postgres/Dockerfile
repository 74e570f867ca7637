ARG BASE=postgres:18
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=postgres
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["postgres"]
