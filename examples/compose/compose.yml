# MariaDB Galera under Docker Compose, on one host. The three members share one volume.
#
#   images/build galera   # in the project's root
#   openssl rand -hex 32 >slotinit.secret
#   printf %s 'the root password' >db_root.secret
#   docker compose -f compose.yml up --detach --scale db=3
version: "3.8"

services:
  db:
    image: ${IMAGE:-slotinit/galera}
    environment:
      # Compose has no slots, so the tasks must be told how many they are at the first start.
      SLOTINIT_BOOTSTRAP_EXPECT: "3"
      SLOTINIT_PEERS: db
      SLOTINIT_CLUSTER: db
      SLOTINIT_FORWARD: "3307:3306"
      MARIADB_ROOT_PASSWORD_FILE: /run/secrets/db_root
    secrets: [slotinit, db_root]
    volumes: ["db:/var/lib/mysql"]
    restart: unless-stopped
    stop_grace_period: 2m

volumes:
  db:

secrets:
  slotinit:
    file: ${SECRETS:-.}/slotinit.secret
  db_root:
    file: ${SECRETS:-.}/db_root.secret
