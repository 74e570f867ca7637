# shellcheck shell=bash
# Runs /docker-entrypoint-initdb.d against the server on loopback, which asks for no login.
# A shell script is sourced, and has the names that scripts for the official image use.

export MONGO_INITDB_DATABASE=${MONGO_INITDB_DATABASE:-test}
mongoShell=mongosh
if command -v mongo >/dev/null; then mongoShell=mongo; fi
mongo=("$mongoShell" --quiet --host 127.0.0.1 --port 27017)
# shellcheck disable=SC2034
rootAuthDatabase='admin'

# Prints its argument as a string of JavaScript.
_js_escape() { printf %s "$1" | jq --raw-input --slurp .; }

# Arguments: NAME [DEFAULT]. Exports NAME, from the file that NAME_FILE names if that is set.
file_env() {
  local from=$1_FILE
  if [[ -n ${!1-} && -n ${!from-} ]]; then
    slotinit_fail "both $1 and $from are set. Unset one"
  elif [[ -n ${!from-} ]]; then
    printf -v "$1" %s "$(<"${!from}")"
  elif [[ -z ${!1-} ]]; then
    printf -v "$1" %s "${2-}"
  fi
  export "${1?}"
  unset "$from"
}

slotinit_run() {
  # shellcheck disable=SC1090
  case $1 in
    *.sh) source "$1" ;;
    *.js)
      command -v "$mongoShell" >/dev/null || slotinit_fail "it needs mongosh, which this image lacks. Build on the official image"
      "${mongo[@]}" "$MONGO_INITDB_DATABASE" "$1"
      ;;
    *) echo "it is neither a shell script nor JavaScript, and is left out" >&2 ;;
  esac
}
slotinit_run_all
