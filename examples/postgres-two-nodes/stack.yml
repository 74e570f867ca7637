# PostgreSQL on two servers, with a witness on a small third node. The witness votes, and has no data.
#
# Before the first deploy, give three nodes the label db=true, and make two secrets:
#   openssl rand -hex 32 | docker secret create slotinit -
#   printf %s 'the root password' | docker secret create db_root -
# Set WITNESS_NODE to the small node's host name.
# Set IMAGE to your own build of images/postgres. Applications join the network, and connect to `db`:
# port 5433 is the primary, and port 5434 a standby.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/postgres}
    # A seat is named after its node, because its disk stays there while slots move.
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_WITNESS: db-${WITNESS_NODE:?name the node of the witness}
      POSTGRES_PASSWORD_FILE: /run/secrets/db_root
    secrets: [{source: slotinit, mode: 0400}, db_root]
    # This path is right for every version.
    volumes: ["db:/var/lib/postgresql/data"]
    networks: [db]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      placement:
        max_replicas_per_node: 1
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
