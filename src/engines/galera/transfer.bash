# shellcheck shell=bash
# Every bash that mariadbd starts reads this first, in place of the file that the user may have named.
if [[ -f ${USERS_BASH_ENV-} ]]; then
  # shellcheck source=/dev/null
  source "$USERS_BASH_ENV"
fi

# MariaDB's donor sleeps for 10 s, so that the joiner can open its second listener. This has it try
# the connection until then instead.
# Each try is short, or a joiner that has vanished would hold its donor for many minutes.
sleep() {
  if [[ $0 == */wsrep_sst_mariabackup && $* == 10 && ${tcmd-} == *openssl-connect:*,cert=* ]]; then
    tcmd=${tcmd/,cert=/,retry=150,interval=0.1,connect-timeout=0.5,cert=}
    # MariaDB has no setting for this, and may change its script. The line shows that this still works.
    echo 'WSREP_SST: [INFO] slotinit: the donor connects as soon as the joiner listens' >&2
  else
    command sleep "$@"
  fi
}

# The joiner removes its marker once the copy is whole, but it flushes only some of the files. After a
# power loss, the member would have a position and empty definitions of tables. The script silences `rm`,
# so the log's descriptor is kept for it.
if [[ $0 == */wsrep_sst_mariabackup ]]; then exec {slotinit_log}>&2; fi
rm() {
  if [[ -v slotinit_log && ${*: -1} == */sst_in_progress ]]; then
    sync --file-system "${*: -1}" || return
    echo 'WSREP_SST: [INFO] slotinit: the copy is on disk' >&"$slotinit_log"
  fi
  command rm "$@"
}
