# shellcheck shell=bash
# Gives a new Garage server its layout, the bucket `backups` and a key for it. The caller defines
# the function `garage`, which runs that program, and then finds the key in key_id and key_secret.

end=$((SECONDS + 60))
until garage status >/dev/null 2>&1; do
  ((SECONDS < end)) || { echo "Garage does not answer." >&2; exit 1; }
  sleep 0.2
done
if ! garage bucket info backups >/dev/null 2>&1; then
  garage layout assign --zone one --capacity 100G "$(garage node id --quiet | cut -d@ -f1)" >/dev/null
  garage layout apply --version 1 >/dev/null
  garage bucket create backups >/dev/null
fi
key=$(garage key create backups)
key_id=$(awk '/^Key ID/ { print $NF }' <<<"$key")
# shellcheck disable=SC2034 # It is for the caller.
key_secret=$(awk '/^Secret key/ { print $NF }' <<<"$key")
garage bucket allow --read --write backups --key "$key_id" >/dev/null
