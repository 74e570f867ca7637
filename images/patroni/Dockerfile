ARG BASE=postgres:17
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
RUN command -v patroni || { apt-get update && apt-get install -y --no-install-recommends patroni python3-etcd; } && \
    rm -rf /var/lib/apt/lists/* && install -d -o postgres -g postgres /var/run/postgresql
ENV SLOTINIT_DRIVER=patroni PATRONICTL_CONFIG_FILE=/run/slotinit PATH=$PATH:/usr/lib/postgresql/17/bin
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["patroni"]
