ARG BASE=mariadb:11.8
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=galera
# A task stays "starting" while it copies the data, which can take hours.
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["mariadbd"]
