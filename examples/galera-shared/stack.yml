# MariaDB Galera: three members on one shared volume, so that a task can run on any node.
#
# 1. Build the image on each node that is to run it. Swarm pulls an image if it can, so in production set
#    IMAGE to a name that is yours.
#      slotinit image galera | docker build --tag slotinit/galera -
# 2. On a manager, make the secrets. Swarm never shows one again, so keep the files somewhere safe.
#      umask 077
#      openssl rand -hex 32 | docker secret create slotinit -
#      openssl rand -hex 16 >db_root.secret && docker secret create db_root db_root.secret
# 3. Deploy this file as stack.yml, or paste it into Portainer.
#      docker stack deploy --resolve-image never --compose-file stack.yml galera
#
# Applications on the stack's network connect to `db`: port 3307 is always the one primary, and port 3306 is
# any member.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/galera}
    # Each slot finds its own seat again, wherever it runs.
    hostname: "db-{{.Task.Slot}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_FORWARD: "3307:3306"
      # A share that is not mounted leaves an empty local folder, which is then refused.
      SLOTINIT_STORAGE: shared
      MARIADB_ROOT_PASSWORD_FILE: /run/secrets/db_root
    secrets: [{source: slotinit, mode: 0400}, db_root]
    volumes: ["${SHARED:?name the shared folder}:/var/lib/mysql"]
    networks: [db]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      # Without a delay, Swarm can start on the next member before it sees that an update failed.
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      rollback_config: {parallelism: 1, delay: 5s}
      restart_policy: {condition: any, delay: 2s}

networks:
  db: {driver: overlay, attachable: true}

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
