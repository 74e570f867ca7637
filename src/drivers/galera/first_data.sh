# shellcheck shell=bash
# Loads the time zones and runs /docker-entrypoint-initdb.d against the server at $SOCKET.
# A script that is not executable is sourced, and may use the official image's names below.
set -eo pipefail
shopt -s nullglob

mysql_note() { echo "$*"; }
mysql_warn() { echo "$*" >&2; }
mysql_error() { echo "$*" >&2; exit 1; }

docker_process_sql() {
  MYSQL_PWD=${MARIADB_ROOT_PASSWORD-} mariadb --user=root --protocol=socket --socket="$SOCKET" \
    ${MARIADB_DATABASE:+"--database=$MARIADB_DATABASE"} "$@"
}
# shellcheck disable=SC2034 # Older scripts call "${mysql[@]}".
mysql=(docker_process_sql)

if [[ -z ${MARIADB_INITDB_SKIP_TZINFO-} && -d /usr/share/zoneinfo ]]; then
  mariadb-tzinfo-to-sql /usr/share/zoneinfo 2>/dev/null | docker_process_sql --database=mysql
fi

slotinit_folder=/docker-entrypoint-initdb.d
if [[ -e $slotinit_folder && ! (-r $slotinit_folder && -x $slotinit_folder) ]]; then
  mysql_error "user $(id -u) cannot read $slotinit_folder"
fi
for slotinit_file in "$slotinit_folder"/*; do
  mysql_note "init script: $slotinit_file"
  # shellcheck disable=SC1090
  case $slotinit_file in
    *.sh) if [[ -x $slotinit_file ]]; then "$slotinit_file"; else source "$slotinit_file"; fi ;;
    *.sql) docker_process_sql <"$slotinit_file" ;;
    *.sql.gz) gzip -dc "$slotinit_file" | docker_process_sql ;;
    *.sql.xz) xz -dc "$slotinit_file" | docker_process_sql ;;
    *.sql.zst) zstd -dc "$slotinit_file" | docker_process_sql ;;
    *.tar | *.tar.*) mysql_error "restore a physical backup into the volume, then run 'slotinit adopt'" ;;
    *) mysql_warn "it is neither a script nor SQL, and is left out" ;;
  esac
done
