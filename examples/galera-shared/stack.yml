# MariaDB Galera: three members on one shared volume, so that a task can run on any node.
#
# Set SHARED to a folder that every node mounts from NFS, GlusterFS or CephFS. Make the two secrets
# and set IMAGE as for examples/galera. Local disks are faster, and do not all fail together.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/galera}
    # Each slot finds its own seat again, wherever it runs.
    hostname: "db-{{.Task.Slot}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      # A share that is not mounted leaves an empty local folder, which is then refused.
      SLOTINIT_STORAGE: shared
      SLOTINIT_FORWARD: "3307:3306"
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
  db:
    driver: overlay
    attachable: true

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
