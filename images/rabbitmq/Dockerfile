# The tag names its series, since RabbitMQ cannot update from any series to any other.
ARG BASE=rabbitmq:4.2-management
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
# HOME and the file lead rabbitmqctl to this node's cookie and name.
ENV SLOTINIT_DRIVER=rabbitmq HOME=/run/slotinit RABBITMQ_CONF_ENV_FILE=/run/slotinit/rabbitmq-env.conf
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["rabbitmq-server"]
