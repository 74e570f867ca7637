ARG BASE=rabbitmq:4-management
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
# HOME and the file lead rabbitmqctl to this node's cookie and name. Debian's wrappers would lose both.
ENV SLOTINIT_DRIVER=rabbitmq HOME=/run/slotinit RABBITMQ_CONF_ENV_FILE=/run/slotinit/rabbitmq-env.conf \
    RABBITMQ_LOGS=- PATH=/usr/lib/rabbitmq/bin:$PATH
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["rabbitmq-server"]
