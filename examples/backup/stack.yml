# PostgreSQL with continuous backups, which go to a Garage server. Run it with `examples/up backup`.
#
# Garage is in this stack so that you can try a restore. Real backups belong on another machine:
# leave `store` out, and give that server's address and keys. docs/backups.md has the steps.
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/postgres}
    hostname: "db-{{.Node.Hostname}}"
    environment:
      SLOTINIT_TASK: "{{.Task.Name}}"
      POSTGRES_PASSWORD_FILE: /run/secrets/db_root
      SLOTINIT_BACKUP: s3://backups
      AWS_ENDPOINT_URL: http://store:3900
      AWS_ACCESS_KEY_ID_FILE: /run/secrets/s3_id
      AWS_SECRET_ACCESS_KEY_FILE: /run/secrets/s3_key
    secrets:
      - {source: slotinit, mode: 0400}
      - {source: slotinit_backup, mode: 0400}
      - {source: s3_id, mode: 0400}
      - {source: s3_key, mode: 0400}
      - db_root
    volumes: ["db:/var/lib/postgresql/data"]
    networks: [db]
    stop_grace_period: 2m
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      placement:
        max_replicas_per_node: 1
        constraints: [node.labels.db == true]
      update_config: {parallelism: 1, delay: 5s, failure_action: pause}
      rollback_config: {parallelism: 1, delay: 5s}
      restart_policy: {condition: any, delay: 2s}

  store:
    image: ${STORE_IMAGE:-slotinit/garage}
    volumes: ["store:/var/lib/garage"]
    networks: [db]
    deploy:
      endpoint_mode: dnsrr
      placement:
        constraints: [node.labels.store == true]

networks:
  db:
    driver: overlay
    attachable: true

volumes:
  db:
  store:

secrets:
  slotinit:
    external: true
    name: ${CLUSTER_SECRET:-slotinit}
  db_root:
    external: true
    name: ${ROOT_SECRET:-db_root}
  slotinit_backup: {external: true, name: backup_key}
  s3_id: {external: true, name: backup_s3_id}
  s3_key: {external: true, name: backup_s3_key}
