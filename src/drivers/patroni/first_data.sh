# shellcheck shell=bash
# Makes the cluster's first data in $PGDATA, and runs /docker-entrypoint-initdb.d as the official
# image does. The server listens only on a socket in $PGHOST.
set -eo pipefail
shopt -s nullglob

# shellcheck disable=SC2086 # It holds several options.
initdb --username="$POSTGRES_USER" --pwfile=<(printf '%s\n' "$POSTGRES_PASSWORD") --encoding=UTF8 \
  --data-checksums --auth-local=trust --auth-host=scram-sha-256 --no-instructions $POSTGRES_INITDB_ARGS
pg_ctl --options="-c listen_addresses='' -c unix_socket_directories=$PGHOST" --wait start
trap 'pg_ctl --mode=fast --wait stop' EXIT

export PGUSER=$POSTGRES_USER PGDATABASE=$POSTGRES_DB
docker_process_sql() { psql --no-psqlrc --set=ON_ERROR_STOP=1 "$@"; }
[[ $POSTGRES_DB == postgres ]] || docker_process_sql --dbname=postgres --set="name=$POSTGRES_DB" <<<'CREATE DATABASE :"name"'

slotinit_folder=/docker-entrypoint-initdb.d
if [[ -e $slotinit_folder && ! (-r $slotinit_folder && -x $slotinit_folder) ]]; then
  echo "user $(id -u) cannot read $slotinit_folder" >&2
  exit 1
fi
for slotinit_file in "$slotinit_folder"/*; do
  echo "init script: $slotinit_file"
  # shellcheck disable=SC1090
  case $slotinit_file in
    *.sh) source "$slotinit_file" ;;
    *.sql) docker_process_sql --file="$slotinit_file" ;;
    *.sql.gz) gunzip --stdout "$slotinit_file" | docker_process_sql ;;
    *.sql.xz) xzcat "$slotinit_file" | docker_process_sql ;;
    *.sql.zst) zstd --decompress --stdout "$slotinit_file" | docker_process_sql ;;
    *) echo "it is neither a shell script nor SQL, and is left out" >&2 ;;
  esac
done
