# shellcheck shell=bash
# Begins each driver's first_data.sh, which defines `slotinit_run FILE` and then calls the loop below.
set -eo pipefail
shopt -s nullglob

slotinit_fail() { echo "$*" >&2; exit 1; }

# A shell has only one trap for its end, so a driver that has more to do then redefines this.
slotinit_clean_up() { :; }

slotinit_run_all() {
  local slotinit_folder=/docker-entrypoint-initdb.d slotinit_file
  if [[ -e $slotinit_folder && ! (-r $slotinit_folder && -x $slotinit_folder) ]]; then
    slotinit_fail "user $(id -u) cannot read $slotinit_folder"
  fi
  slotinit_left=("$slotinit_folder"/*)
  for slotinit_file in "${slotinit_left[@]}"; do
    echo "init script: $slotinit_file"
    slotinit_left=("${slotinit_left[@]:1}")
    slotinit_run "$slotinit_file"
  done
}

# An `exit 0` in a sourced script ends this shell, and must not pass for the success of all scripts.
slotinit_check_end() {
  local status=$?
  slotinit_clean_up
  ((status != 0 || ${#slotinit_left[@]} == 0)) ||
    slotinit_fail "a sourced script ran 'exit' before ${slotinit_left[0]} had its turn. Use 'return' instead"
}
slotinit_left=()
trap slotinit_check_end EXIT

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
