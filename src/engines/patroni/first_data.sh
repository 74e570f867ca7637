# shellcheck shell=bash
# Makes the cluster's first data in $PGDATA, and runs /docker-entrypoint-initdb.d as the official
# image does. The server listens only on a socket in $PGHOST.

# shellcheck disable=SC2086 # It holds several options.
initdb --username="$POSTGRES_USER" --pwfile=<(printf '%s\n' "$POSTGRES_PASSWORD") --encoding=UTF8 \
  --data-checksums --auth-local=trust --auth-host=scram-sha-256 --no-instructions $POSTGRES_INITDB_ARGS
pg_ctl --options="-c listen_addresses='' -c unix_socket_directories=$PGHOST" --wait start
slotinit_clean_up() { pg_ctl --mode=fast --wait stop; }

export PGUSER=$POSTGRES_USER PGDATABASE=$POSTGRES_DB
docker_process_sql() { psql --no-psqlrc --set=ON_ERROR_STOP=1 "$@"; }
[[ $POSTGRES_DB == postgres ]] || docker_process_sql --dbname=postgres --set="name=$POSTGRES_DB" <<<'CREATE DATABASE :"name"'

slotinit_run() {
  # shellcheck disable=SC1090
  case $1 in
    *.sh) source "$1" ;;
    # Given the file, psql can say in which line it failed.
    *.sql) docker_process_sql --file="$1" ;;
    *) slotinit_feed_sql "$1" docker_process_sql ;;
  esac
}
slotinit_run_all
