# shellcheck shell=bash
# Runs /docker-entrypoint-initdb.d against the server on loopback, which asks for no login.
# A shell script is sourced, and may call "${mongo[@]}" as under the official image.
set -eo pipefail
shopt -s nullglob

export MONGO_INITDB_DATABASE=${MONGO_INITDB_DATABASE:-test}
mongo=("$(command -v mongo || echo mongosh)" --quiet --host 127.0.0.1 --port 27017)

slotinit_fail() { echo "$*" >&2; exit 1; }

slotinit_folder=/docker-entrypoint-initdb.d
if [[ -e $slotinit_folder && ! (-r $slotinit_folder && -x $slotinit_folder) ]]; then
  slotinit_fail "user $(id -u) cannot read $slotinit_folder"
fi
for slotinit_file in "$slotinit_folder"/*; do
  echo "init script: $slotinit_file"
  # shellcheck disable=SC1090
  case $slotinit_file in
    *.sh) source "$slotinit_file" ;;
    *.js)
      command -v "${mongo[0]}" >/dev/null || slotinit_fail "it needs mongosh, which this image lacks. Build on the official image"
      "${mongo[@]}" "$MONGO_INITDB_DATABASE" "$slotinit_file"
      ;;
    *) echo "it is neither a shell script nor JavaScript, and is left out" >&2 ;;
  esac
done
