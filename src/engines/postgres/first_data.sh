# shellcheck shell=bash
# Makes the cluster's first data in $PGDATA, and runs /docker-entrypoint-initdb.d. The arguments are
# the server's. It listens only on the sockets in $SLOTINIT_SOCKETS.

# Users quote within this variable as they would in a shell.
slotinit_arguments=()
eval "slotinit_arguments=($POSTGRES_INITDB_ARGS)"
initdb --username="$POSTGRES_USER" --pwfile=<(printf '%s\n' "$POSTGRES_PASSWORD") --no-instructions "${slotinit_arguments[@]}"
slotinit_method=${POSTGRES_HOST_AUTH_METHOD:-$(postgres -C password_encryption "$@")}
printf '\nhost all all all %s\n' "$slotinit_method" >>"$PGDATA/pg_hba.conf"
[[ $slotinit_method != trust ]] || echo 'POSTGRES_HOST_AUTH_METHOD=trust lets anyone on the network in, as any user' >&2

export PGHOST=${SLOTINIT_SOCKETS##*,} PGPASSWORD=${PGPASSWORD:-$POSTGRES_PASSWORD}
set -- "$@" -c listen_addresses= -c "unix_socket_directories=$SLOTINIT_SOCKETS" -c synchronous_standby_names=
pg_ctl --options="$(printf '%q ' "$@")" --wait start
slotinit_clean_up() { pg_ctl --mode=fast --wait stop; }

# Scripts that were written for the official image call these two.
docker_process_sql() {
  psql --no-psqlrc --no-password --set=ON_ERROR_STOP=1 --username="$POSTGRES_USER" --dbname="$POSTGRES_DB" "$@"
}
# shellcheck disable=SC2034
psql=(docker_process_sql)

docker_process_sql --quiet --dbname=postgres --set="name=$POSTGRES_DB" <<'SQL'
SELECT format('CREATE DATABASE %I', :'name') WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') \gexec
SQL

slotinit_run() {
  # shellcheck disable=SC1090
  case $1 in
    *.sh) if [[ -x $1 ]]; then "$1"; else source "$1"; fi ;;
    # Given the file, psql can say in which line it failed.
    *.sql) docker_process_sql --file="$1" ;;
    *) slotinit_feed_sql "$1" docker_process_sql ;;
  esac
}
slotinit_run_all
