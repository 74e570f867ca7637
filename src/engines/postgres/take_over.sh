# shellcheck shell=sh
# Runs $SLOTINIT_SQL in the database $PGDATABASE of the data in $PGDATA, and makes that if need be.
# The arguments are the command of a server in single-user mode.
set -eu
cd "$PGDATA"
chmod 700 .
rm -f postmaster.pid standby.signal recovery.signal

# Such a slot would keep WAL for ever, for a standby or a reader that cannot follow a failover.
for slot in pg_replslot/*; do
  [ -e "$slot" ] || continue
  [ "$slot" = pg_replslot/slotinit ] || echo "dropping the old replication slot ${slot#*/}"
  rm -r "$slot"
done

# Bitnami's image keeps these files outside the data.
[ -e postgresql.conf ] || : >postgresql.conf
[ -e pg_hba.conf ] || printf '%s\n' 'local all all trust' 'host all all all md5' >pg_hba.conf

"$@" "$PGDATABASE" </dev/null >/dev/null 2>&1 ||
  echo "CREATE DATABASE $PGDATABASE TEMPLATE template0 IS_TEMPLATE true" | "$@" template1 >/dev/null
printf '%s\n' "$SLOTINIT_SQL" | "$@" "$PGDATABASE" >/dev/null
