# shellcheck shell=bash
# What the stand-ins for the official images of Valkey and Redis share.
# shellcheck source=images/base.sh
source images/base.sh

# Arguments: SOURCE ENGINE SERIES [LINE…]. The series is conda-forge's, and the lines are a Dockerfile's.
# As in those images, the programs are in /usr/local/bin, and there is no config file.
server_base() {
  local base context whole=$PWD/target/images/$2-whole programs
  if [[ $1 == debian:* ]]; then
    base=$(debian_base "$1" "$2" "$2" /data "$2-server,tzdata")
    context=images/$2
    programs="RUN rm -r /etc/$2 && ln -s /usr/bin/$2-* /usr/local/bin"
  else
    base=$(debian_base "$1" "$2" "$2" /data tzdata)
    context=target/images/$2-$3
    programs='COPY . /usr/local'
    if [[ ! -e $context ]]; then
      conda_install "$whole" "$2-server=$3"
      mkdir -p "$context.part"/{bin,lib}
      strip -o "$context.part/bin/$2-server" "$whole/bin/$2-server"
      strip -o "$context.part/bin/$2-cli" "$whole/bin/$2-cli"
      ln -s "$2-server" "$context.part/bin/$2-check-aof"
      ldd "$whole/bin/$2-server" | awk -v whole="$whole" 'index($3, whole) == 1 { print $3 }' | xargs cp -t "$context.part/lib"
      rm -r "$whole"
      mv "$context.part" "$context"
    fi
  fi
  layer_on "$base" "$context" "$programs" "COPY --from=$base --chown=$2:$2 /data /data" \
    'WORKDIR /data' 'EXPOSE 6379' "CMD [\"$2-server\"]" "${@:4}"
}
