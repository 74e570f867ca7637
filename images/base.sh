# shellcheck shell=bash
# What the scripts images/NAME/base share. Each makes a stand-in for its engine's official image, and
# prints that image's name. Its one argument is the source of the engine: debian:SUITE or conda-forge.

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

# The Debian release for a source. conda-forge's programs run on Debian 13.
suite_of() { if [[ $1 == debian:* ]]; then echo "${1#debian:}"; else echo trixie; fi; }

# For an engine that only Debian has.
need_debian() { [[ $1 == debian:* ]] || { echo "$1 does not have this engine. Use debian:SUITE." >&2; exit 1; }; }

# Arguments: SOURCE NAME USER VOLUME PACKAGES. The fixed user id is the official image's, so a volume
# fits both. Debian may leave data in the volume's folder, which Docker would copy into each new one.
debian_base() {
  local archive image
  archive=$(images/debian "$(suite_of "$1")" "$2" "$5${ALSO:+,$ALSO}" \
    --essential-hook="echo $3:x:999:999::/nonexistent:/bin/false >>\$1/etc/passwd" \
    --essential-hook="echo $3:x:999: >>\$1/etc/group" \
    --customize-hook="mkdir -p \$1$4 \$1/docker-entrypoint-initdb.d" \
    --customize-hook="find \$1$4 -mindepth 1 -delete")
  image=slotinit/base:$(basename "$archive" .tar)
  has_image "$image" ||
    docker import --change 'ENV LANG=C.UTF-8' --change "VOLUME $4" - "$image" <"$archive" >/dev/null
  echo "$image"
}

# Arguments: FOLDER PACKAGE… Installs conda-forge's packages in a folder.
conda_install() {
  command -v micromamba >/dev/null || { echo "This base needs micromamba. Install it." >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge "${@:2}" >&2
}

# Arguments: BASE CONTEXT LINE… Builds these lines of a Dockerfile on BASE, and prints the result's name.
layer_on() {
  local image
  image=$1-$(printf '%s\n' "${@:2}" | cksum | cut -d' ' -f1)
  printf '%s\n' "FROM $1" "${@:3}" | docker build --quiet --tag "$image" --file - "$2" >/dev/null
  echo "$image"
}
