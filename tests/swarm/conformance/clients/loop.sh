# shellcheck shell=bash
# Ends each client that is a shell script, which has defined `put KEY`, `keys` and `identity`.

# Whether this key goes through the forwarded port.
is_forwarded() { [[ -v FORWARDED || (! -v DIRECT && $1 == *[02468]) ]]; }

# It bounds the load at two writes a second.
write() {
  for ((count = 0; ; count++)); do
    if put "$HOSTNAME-$count"; then echo "acknowledged $HOSTNAME-$count"; fi
    sleep "${PACE:-0.5}"
  done
}
"$@"
