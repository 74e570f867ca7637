# shellcheck shell=bash
# examples/up runs this before it deploys. It sets Garage up on this node, and makes the secrets.

STORE_IMAGE=$(local_image garage)
export STORE_IMAGE

if ! docker secret inspect backup_s3_key >/dev/null 2>&1; then
  echo "Setting Garage up, with the bucket 'backups'."
  container=$(docker run --detach --rm --network none --volume backup_store:/var/lib/garage "$STORE_IMAGE")
  trap 'docker stop "$container" >/dev/null' EXIT
  garage() { docker exec "$container" /garage "$@"; }
  # shellcheck source=images/garage/first-start.sh
  source images/garage/first-start.sh
  docker stop "$container" >/dev/null
  trap - EXIT
  docker node update --label-add store=true "$(docker info --format '{{.Swarm.NodeID}}')" >/dev/null
  docker secret rm backup_s3_id >/dev/null 2>&1 || true
  docker secret create backup_s3_id - <<<"$key_id" >/dev/null
  docker secret create backup_s3_key - <<<"$key_secret" >/dev/null
fi

if ! docker secret inspect backup_key >/dev/null 2>&1; then
  echo "Making the secret backup_key. No backup opens without it, so copy /run/secrets/slotinit_backup out of a task."
  key=$(docker run --rm --network none --entrypoint slotinit "$IMAGE" backup key)
  docker secret create backup_key - <<<"$key" >/dev/null
fi
