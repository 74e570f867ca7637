ARG BASE=gitea/gitea:1.25-rootless
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
# The config holds the keys to logins, so it must move with the data.
ENV SLOTINIT_DRIVER=single SLOTINIT_VOLUME=/var/lib/gitea GITEA_APP_INI=/var/lib/gitea/custom/conf/app.ini
# Docker starts the health check here, so this must not be on the volume.
WORKDIR /
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--", "/usr/local/bin/docker-entrypoint.sh"]
