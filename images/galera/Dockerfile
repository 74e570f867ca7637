ARG BASE=mariadb:11.8
FROM ${BASE}
# Only a witness needs the arbitrator, so a base that cannot get it still makes an image.
RUN command -v garbd || { apt-get -qq update && \
    apt-get -qq install -y --no-install-recommends "galera-arbitrator-4=$(dpkg-query --show --showformat='${Version}' galera-4)" && \
    rm -r /var/lib/apt/lists/*; } || echo "This image has no garbd, and so can run no witness."
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=galera
# A task stays "starting" while it copies the data, which can take hours.
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--"]
CMD ["mariadbd"]
