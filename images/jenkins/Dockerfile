ARG BASE=jenkins/jenkins:lts
FROM ${BASE}
COPY --from=slotinit/slotinit /slotinit /usr/local/bin/slotinit
ENV SLOTINIT_DRIVER=single SLOTINIT_VOLUME=/var/jenkins_home
HEALTHCHECK --interval=2s --start-period=8760h CMD ["slotinit", "health"]
ENTRYPOINT ["slotinit", "--", "/usr/local/bin/jenkins.sh"]
