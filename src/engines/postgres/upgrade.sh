# shellcheck shell=sh
# Makes new data from that in $PGDATA, which stays usable.
# Arguments: OLD_PROGRAMS NEW_PROGRAMS NEW_DATA PRIVATE_FOLDER INITDB_OPTION…
set -eu
old=$1 new=$2 next=$3 private=$4
shift 4
cd "$private"

# Both servers must have the same first superuser.
owner=$(echo "SELECT rolname FROM pg_authid WHERE oid = 10" |
  "$old/postgres" --single -c config_file="$private/upgrade-old.conf" template1 |
  sed -n 's/.*rolname = "\(.*\)"\t.*/\1/p')
"$new/initdb" --pgdata="$next" --username="$owner" --auth=trust --no-instructions "$@" >/dev/null

# The settings, and whatever else the user keeps beside them
for file in "$PGDATA"/*; do
  case ${file##*/} in
    *.conf) cp -a "$file" "$next" ;;
    base | global | pg_* | PG_VERSION | postmaster.* | backup_label* | slotinit-*) ;;
    *) cp -a "$file" "$next" ;;
  esac
done

"$new/pg_upgrade" --old-bindir="$old" --new-bindir="$new" --old-datadir="$PGDATA" --new-datadir="$next" \
  --username="$owner" --socketdir="$private" \
  --old-options="-c config_file=$private/upgrade-old.conf" --new-options="-c config_file=$private/upgrade-new.conf" || {
  # The folder is deleted next, with the files that pg_upgrade points to.
  find "$next/pg_upgrade_output.d" -type f \( -name '*.txt' -o -name '*server.log' \) -exec tail -v -n 20 {} +
  exit 1
}
sync -f "$next"
