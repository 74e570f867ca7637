# shellcheck shell=bash
# Begins each driver's first_data.sh, which defines `slotinit_run FILE` and then calls the loop below.
set -eo pipefail
shopt -s nullglob

slotinit_fail() { echo "$*" >&2; exit 1; }

slotinit_run_all() {
  local slotinit_folder=/docker-entrypoint-initdb.d slotinit_file
  if [[ -e $slotinit_folder && ! (-r $slotinit_folder && -x $slotinit_folder) ]]; then
    slotinit_fail "user $(id -u) cannot read $slotinit_folder"
  fi
  for slotinit_file in "$slotinit_folder"/*; do
    echo "init script: $slotinit_file"
    slotinit_run "$slotinit_file"
  done
}

# Arguments: FILE COMMAND…
slotinit_feed_sql() {
  case $1 in
    *.sql) "${@:2}" <"$1" ;;
    *.sql.gz) gzip -dc "$1" | "${@:2}" ;;
    *.sql.xz) xz -dc "$1" | "${@:2}" ;;
    *.sql.zst) zstd -dc "$1" | "${@:2}" ;;
    *) echo "it is neither a shell script nor SQL, and is left out" >&2 ;;
  esac
}
