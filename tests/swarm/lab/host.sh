# shellcheck shell=bash
# The first process of a storage server or client. Each line of its input names a job to start.
# With "guest", it boots a Linux kernel of its own, which runs this again with "inside".
set -u
export PATH=/usr/sbin:/usr/bin
kind=$1 dir=$2 address=$3

if [[ $kind != inside ]]; then
  echo ready
  read -r _ # The harness has plugged in eth0.
  exec >&2
fi

if [[ $kind == guest ]]; then
  ip link add bridge up type bridge
  ip tuntap add tap mode tap
  for port in eth0 tap; do ip link set $port master bridge up; done
  truncate -s 2G "$dir/disk"
  cat > >(linux.uml mem=256M uml_dir="$dir" con=null con0=fd:0,fd:1 ubd0="$dir/disk" root=/dev/root rootfstype=hostfs ro \
    "eth0=tuntap,tap,02:78:00:00:00:${address##*.}" init=/bin/bash -- "$dir/host.sh" inside "$dir" "$address")
  exit
fi

for folder in /run /mnt /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
if [[ $kind == inside ]]; then
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t hostfs -o "$dir" hostfs "$dir"
  mkdir -p /run/lib /run/rpcbind /var/lib/nfs/{sm,sm.bak,v4recovery}
  ln -s /usr/lib/uml/modules /run/lib/modules
  modprobe -d /run -a nfsv3 nfsv4 nfsd ceph
fi
hostname "host${address##*.}"
echo "nameserver 127.0.0.1" >/run/resolv.conf
printf '127.0.0.1 localhost\n%s %s\n' "$address" "$(hostname)" >/run/hosts
for file in resolv.conf hosts; do mount --bind /run/$file /etc/$file; done
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
mkdir -p /mnt/vol /run/ceph /var/log/{ceph,glusterfs}
touch "$dir/up"

while read -r job; do
  (
    bash -eu "$dir/$job.sh" >"$dir/$job.out" 2>&1
    echo $? >"$dir/$job.code"
  ) </dev/null &
done
