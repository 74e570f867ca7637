# shellcheck shell=bash
# Every bash that mariadbd starts reads this first. MariaDB's donor sleeps for 10 s, so that the
# joiner can open its second listener. This has it try the connection until then instead.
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
