# PostgreSQL under Patroni: three members, each with a local volume on its own node.
#
# Before the first deploy, give three nodes the label db=true, and make three secrets:
#   openssl rand -hex 32 | docker secret create slotinit -
#   printf %s 'a password' | docker secret create db_root -
#   openssl rand -hex 32 | docker secret create etcd_root -
# Set IMAGE and ETCD_IMAGE to your own builds of images/patroni and images/etcd.
# Applications join the network, and connect to `db`:
# port 5433 is the primary, and port 5432 is any member.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/patroni}
    # A seat is named after its node, because its disk stays there while slots move.
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_FORWARD: "5433:5432"
      POSTGRES_PASSWORD_FILE: /run/secrets/db_root
      PATRONI_ETCD3_HOSTS: etcd:2379
      PATRONI_ETCD3_USERNAME: root
      PATRONI_ETCD3_PASSWORD_FILE: /run/secrets/etcd_root
      # A commit waits until a replica has it, also while there is none.
      PATRONI_CONFIGURATION: "bootstrap: {dcs: {synchronous_mode: true, synchronous_mode_strict: true}}"
    secrets: [{source: slotinit, mode: 0400}, db_root, etcd_root]
    volumes: ["db:/var/lib/postgresql/data"]
    networks: [db]
    # Longer than SLOTINIT_STOP_TIMEOUT, which is 100s.
    stop_grace_period: 2m
    deploy: &three
      replicas: 3
      endpoint_mode: dnsrr
      placement:
        max_replicas_per_node: 1
        constraints: [node.labels.db == true]
      # Without a delay, Swarm can start on the next member before it sees that an update failed.
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      rollback_config: {parallelism: 1, delay: 5s}
      restart_policy: {condition: any, delay: 2s}

  # Patroni keeps the leader's key here.
  etcd:
    image: ${ETCD_IMAGE:-slotinit/etcd}
    hostname: "etcd-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      ETCD_AUTO_COMPACTION_RETENTION: 1h
      ETCD_ROOT_PASSWORD_FILE: /run/secrets/etcd_root
    secrets: [{source: slotinit, mode: 0400}, etcd_root]
    volumes: ["etcd:/var/lib/etcd"]
    networks: [db]
    stop_grace_period: 2m
    deploy: *three

networks:
  db:
    driver: overlay
    attachable: true

volumes:
  db:
  etcd:

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
  etcd_root:
    external: true
    name: ${ETCD_SECRET:-etcd_root}
