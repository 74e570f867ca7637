# shellcheck shell=bash
# The first process of a guest kernel. It runs one test of this program, and turns the guest off.
tools=$1 program=$2 test=$3
export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root GUEST_IMAGES=/mnt/images LAB=/mnt/labs DEADLINE=900
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devices /dev
ln -s /proc/self/fd /dev/fd
mount -t cgroup2 groups /sys/fs/cgroup
mkdir -p /lib/modules /dev/shm
mount --bind "$tools/lib/modules" /lib/modules
modprobe --all virtio_blk ext4 crc32c_generic br_netfilter ip_vs_rr xt_ipvs
mount -t ext4 /dev/vda /mnt
ip link set lo up
# Docker sets this only on its own node, and the namespaces of its load balancers take it from here.
echo 1 >/proc/sys/net/ipv4/ip_forward
"$program" --include-ignored --nocapture --exact "$test"
echo o >/proc/sysrq-trigger
read -r _
