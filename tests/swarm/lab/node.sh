# shellcheck shell=bash
# The first process of a node, in its own network, mount, UTS and PID namespaces.
# It ends when its input closes, and the kernel then ends the rest of the node.
set -eu
name=$1 dir=$2 lab=$3 cgroup=$4 address=$5
echo ready
read -r _ # The harness has plugged in eth0.
hostname "$name"
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up

if [[ -n ${ENGINE_ROOT-} ]]; then
  # runc cannot start a container from inside a chroot, so this is a new root mount.
  mount --rbind "$ENGINE_ROOT" "$ENGINE_ROOT"
  for folder in /proc /sys /dev "$lab"; do
    mkdir -p "$ENGINE_ROOT$folder"
    mount --rbind "$folder" "$ENGINE_ROOT$folder"
  done
  cd "$ENGINE_ROOT"
  pivot_root . .
  umount --lazy .
  cd /
  hash -r
fi

# Docker forwards unknown names here, where nothing listens. The node has no route out either.
echo "nameserver $address" >"$dir/resolv.conf"
mount --bind "$dir/resolv.conf" /etc/resolv.conf
mount -t tmpfs tmpfs /run
# With these options, ext4 syncs as little as it may by itself. A write that reaches the loop device
# survives the lab's power loss, so no flush needs to go on to this machine's disk.
if [[ -e $dir/volumes.img ]]; then
  mkdir -p "$dir/data/volumes"
  mount -o loop,nobarrier,commit=300,noauto_da_alloc,noinit_itable "$dir/volumes.img" "$dir/data/volumes"
fi
mount --make-rshared /
echo '{}' >"$dir/daemon.json"
DOCKER_SERVICE_PREFER_OFFLINE_IMAGE=1 dockerd --config-file "$dir/daemon.json" --data-root "$dir/data" \
  --host "unix://$dir/docker.sock" --storage-driver overlay2 \
  --cgroup-parent "$cgroup" --exec-opt native.cgroupdriver=cgroupfs </dev/null >&2 &
read -r _
