# shellcheck shell=bash
# Loads the time zones and runs /docker-entrypoint-initdb.d against the server at $SOCKET.
# A script that is not executable is sourced, and may use the official image's names below.

mysql_note() { echo "$*"; }
mysql_warn() { echo "$*" >&2; }
mysql_error() { slotinit_fail "$@"; }

docker_exec_client() {
  mariadb --user=root --protocol=socket --socket="$SOCKET" ${MARIADB_DATABASE:+"--database=$MARIADB_DATABASE"} "$@"
}

docker_process_sql() {
  # Root has its password by the time that any script runs.
  [[ ${1-} != --dont-use-mysql-root-password ]] || shift
  MYSQL_PWD=${MARIADB_ROOT_PASSWORD-} docker_exec_client "$@"
}

docker_sql_escape_string_literal() { sed -z -e 's/[\\\x27]/\\&/g' -e 's/\n/\\n/g' < <(printf %s "$1") && echo; }

# Arguments: NAME [DEFAULT]. Exports NAME, from the file in NAME_FILE if it has no value of its own.
file_env() {
  local file=$1_FILE
  [[ -z ${!1-} || -z ${!file-} ]] || mysql_error "both $1 and $file are set. Unset one"
  if [[ -n ${!file-} ]]; then export "$1=$(<"${!file}")"; else export "$1=${!1:-${2-}}"; fi
  unset "$file"
}
# shellcheck disable=SC2034 # Older scripts call "${mysql[@]}".
mysql=(docker_process_sql)

if [[ -z ${MARIADB_INITDB_SKIP_TZINFO-} && -d /usr/share/zoneinfo ]]; then
  mariadb-tzinfo-to-sql /usr/share/zoneinfo 2>/dev/null | docker_process_sql --database=mysql
fi

slotinit_run() {
  # shellcheck disable=SC1090
  case $1 in
    *.sh) if [[ -x $1 ]]; then "$1"; else source "$1"; fi ;;
    *.tar | *.tar.*) slotinit_fail "restore a physical backup into the volume, then run 'slotinit adopt'" ;;
    *) slotinit_feed_sql "$1" docker_process_sql ;;
  esac
}
slotinit_run_all
