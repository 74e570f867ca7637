# ZooKeeper: three members, each with a local volume on its own node. It runs from recipe.toml.
#
# Before the first deploy, give three nodes the label db=true, and make two secrets:
#   openssl rand -hex 32 | docker secret create slotinit -
#   printf %s 'the root password' | docker secret create db_root -
# Set IMAGE to your own build of images/zookeeper. Applications join the network, and connect to `db`:
# port 2181 is any member, and port 2182 is the leader.
# Clients log in by SASL. A Java client needs -Djava.security.auth.login.config=FILE, with this in it:
#   Client { org.apache.zookeeper.server.auth.DigestLoginModule required username="root" password="…"; };
# If it says that FIPS mode is enabled, add -Dzookeeper.fips-mode=false.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/zookeeper}
    # A seat is named after its node, because its disk stays there while slots move.
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_DRIVER: /recipe.toml
      SLOTINIT_FORWARD: "2182:2181"
      ZOOKEEPER_PASSWORD_FILE: /run/secrets/db_root
    configs: [{source: recipe, target: /recipe.toml}]
    secrets: [{source: slotinit, mode: 0400}, db_root]
    volumes: ["db:/data"]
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

configs:
  recipe:
    file: ./recipe.toml

secrets:
  # Whoever has this secret can pass for a member, so give each stack its own.
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
