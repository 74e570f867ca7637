# shellcheck shell=bash
# Runs /docker-entrypoint-initdb.d against the server on loopback, which asks for no login.
# A shell script is sourced, and may call "${mongo[@]}" as under the official image.

export MONGO_INITDB_DATABASE=${MONGO_INITDB_DATABASE:-test}
mongo=("$(command -v mongo || echo mongosh)" --quiet --host 127.0.0.1 --port 27017)

slotinit_run() {
  # shellcheck disable=SC1090
  case $1 in
    *.sh) source "$1" ;;
    *.js)
      command -v "${mongo[0]}" >/dev/null || slotinit_fail "it needs mongosh, which this image lacks. Build on the official image"
      "${mongo[@]}" "$MONGO_INITDB_DATABASE" "$1"
      ;;
    *) echo "it is neither a shell script nor JavaScript, and is left out" >&2 ;;
  esac
}
slotinit_run_all
