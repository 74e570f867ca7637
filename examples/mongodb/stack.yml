# A MongoDB replica set: three members, each with a local volume on its own node.
#
# 1. Build the image on each node that is to run it. Swarm pulls an image if it can, so in production set
#    IMAGE to a name that is yours.
#      slotinit image mongodb | docker build --tag slotinit/mongodb -
# 2. On a manager, label three nodes.
#      docker node update --label-add db=true NODE
# 3. On a manager, make the secrets. Swarm never shows one again, so keep the files somewhere safe.
#      umask 077
#      openssl rand -hex 32 | docker secret create slotinit -
#      openssl rand -hex 16 >db_root.secret && docker secret create db_root db_root.secret
# 4. Deploy this file as stack.yml, or paste it into Portainer.
#      docker stack deploy --resolve-image never --compose-file stack.yml mongodb
#
# Applications on the stack's network connect to `db`: port 27017 leads to the set rs0, and port 27018 is its
# primary.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/mongodb}
    # A member is named after its node, because its disk stays there while slots move.
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      SLOTINIT_FORWARD: "27018:27017"
      MONGO_INITDB_ROOT_USERNAME: root
      MONGO_INITDB_ROOT_PASSWORD_FILE: /run/secrets/db_root
    secrets: [{source: slotinit, mode: 0400}, db_root]
    volumes: ["db:/data/db"]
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
  db: {driver: overlay, attachable: true}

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
