# shellcheck shell=bash
# shellcheck source=images/base.sh
source images/base.sh

# Prints a folder with conda-forge's PostgreSQL $1 and pgvector, made for where Debian keeps that version.
postgres_from_conda() {
  local folder=$PWD/target/images/postgres-$1
  if [[ ! -e $folder ]]; then
    rm -rf "$folder.part"
    conda_install "$folder.part" --relocate-prefix "/usr/lib/postgresql/$1" "postgresql=$1" pgvector
    rm -rf "$folder.part"/{conda-meta,include,man,share/doc,share/man,share/terminfo,lib/terminfo}
    # Its other programs, such as openssl, would hide the system's own.
    find "$folder.part/bin" -mindepth 1 ! -name 'p[gso]*' ! -name '*db' ! -name '*user' -delete
    mv "$folder.part" "$folder"
  fi
  echo "$folder"
}
