# MariaDB Galera in global mode: one member on each node that has the label db=true.
#
# Make the two secrets and set IMAGE as for examples/galera. Port 3306 of each such node leads to
# the primary. Labelling another node adds a member.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/galera}
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      # The number of labelled nodes at the first start. Global tasks cannot count themselves.
      SLOTINIT_BOOTSTRAP_EXPECT: "3"
      SLOTINIT_FORWARD: "3307:3306"
      MARIADB_ROOT_PASSWORD_FILE: /run/secrets/db_root
    secrets: [{source: slotinit, mode: 0400}, db_root]
    volumes: ["db:/var/lib/mysql"]
    networks: [db]
    # Only one task of a node can have the port, so updates must be stop-first.
    ports: [{published: 3306, target: 3307, mode: host}]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy:
      mode: global
      endpoint_mode: dnsrr
      placement:
        constraints: [node.labels.db == true]
      # Without a delay, Swarm can start on the next member before it sees that an update failed.
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      rollback_config: {parallelism: 1, delay: 5s}
      restart_policy: {condition: any, delay: 2s}

networks:
  db:
    driver: overlay
    attachable: true

volumes:
  db:

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
