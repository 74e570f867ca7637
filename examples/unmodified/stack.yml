# An image that has no slotinit, run under the driver `single`. A global service copies the binary
# into a volume on each node, and the program's service mounts it and starts through it.
#
# Set SHARED as for examples/haproxy, and IMAGE to your own build of images/slotinit.
# A task that starts before its node has the binary fails, and Swarm starts another.
version: "3.8"

services:
  web:
    image: gitea/gitea:1.25-rootless
    # The last word is the image's own entrypoint. If the image has a CMD, repeat it as `command`.
    entrypoint: ["/slotinit/slotinit", "--", "/usr/local/bin/docker-entrypoint.sh"]
    healthcheck:
      test: ["CMD", "/slotinit/slotinit", "health"]
      interval: 2s
      start_period: 8760h
    working_dir: /
    hostname: "web-{{.Task.Slot}}"
    environment:
      SLOTINIT_DRIVER: single
      SLOTINIT_VOLUME: /var/lib/gitea
      SLOTINIT_TASK: "{{.Task.Name}}"
      # A share that is not mounted leaves an empty local folder, which is then refused.
      SLOTINIT_STORAGE: shared
      SLOTINIT_FORWARD: "8000:3000"
      GITEA_APP_INI: /var/lib/gitea/custom/conf/app.ini
    volumes:
      - binary:/slotinit:ro
      - ${SHARED:?name the shared folder}:/var/lib/gitea
    ports: [{published: 8080, target: 8000, mode: host}]
    stop_grace_period: 2m
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      placement: {max_replicas_per_node: 1}
      restart_policy: {condition: any, delay: 2s}

  install:
    image: ${IMAGE:-slotinit/slotinit}
    command: [install, /to]
    volumes: ["binary:/to"]
    deploy:
      mode: global
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}

volumes:
  binary:
