# shellcheck shell=bash
# Starts the control plane, with "control", or a node's part of Kubernetes, with "node".
# A node with the number N gives its pods addresses in 10.78.N.0/24.
set -eu
role=$1 tools=$2 dir=$3 control=$4
export PATH=$tools/kubernetes-server/bin:$tools/kubernetes-client/bin:$tools/coredns/bin:$tools/etcd/bin:/usr/sbin:/usr/bin
config=$dir/../files/kubeconfig
mkdir -p "$dir/kubernetes"
cd "$dir/kubernetes"
start() { "$@" </dev/null >>"$1.log" 2>&1 & }
route_to_pods() { for other; do ip route add "10.78.$other.0/24" via "10.77.0.1$other"; done; }

if [[ $role == control ]]; then
  route_to_pods 1 2 3
  openssl genrsa -out accounts.key 2048
  echo 'lab,lab,lab,system:masters' >tokens
  start etcd --unsafe-no-fsync --log-level error
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$control" --cert-dir . \
    --token-auth-file tokens --service-cluster-ip-range 10.79.0.0/24 --disable-admission-plugins ServiceAccount \
    --service-account-issuer lab --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
  until kubectl --kubeconfig "$config" get --raw /readyz; do sleep 0.5; done
  for program in kube-controller-manager kube-scheduler; do start $program --kubeconfig "$config" --leader-elect=false; done
  printf '. {\n kubernetes cluster.local {\n  kubeconfig %s lab\n  ttl 30\n }\n cache 30\n}\n' "$config" >Corefile
  start coredns
  exit
fi

number=$5 cgroup=$6
# shellcheck disable=SC2046 # One word for each other node.
route_to_pods $(seq 3 | grep -v "$number")
ip route add 10.79.0.0/24 dev eth0
iptables --policy FORWARD ACCEPT
for folder in /var/lib /var/log; do
  mkdir -p ".$folder"
  mount --bind ".$folder" $folder
done
# The kubelet would change these settings for the whole machine, unless they seem to be as it wants them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=$(mktemp /run/setting.XXXXXX)
  echo "${setting#*=}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

mkdir -p networks
cat >networks/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.78.$number.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
state = "/run/pods"
grpc.address = "/run/pods.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "slotinit/pause:lab"
restrict_oom_score_adj = true
cni = {bin_dir = "$tools/usr/lib/cni", conf_dir = "$PWD/networks"}
END
cat >kubelet.yml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/pods.sock
cgroupRoot: $cgroup
clusterDNS: [$control]
clusterDomain: cluster.local
volumePluginDir: $PWD/plugins
failSwapOn: false
evictionHard: {}
imageGCHighThresholdPercent: 100
END
start containerd --config containerd.toml
until ctr --address /run/pods.sock version; do sleep 0.2; done
[[ -e imported ]] || ctr --address /run/pods.sock --namespace k8s.io images import "$dir/../files/images.tar"
touch imported
start kubelet --kubeconfig "$config" --config kubelet.yml --node-ip "10.77.0.1$number"
start kube-proxy --kubeconfig "$config" --conntrack-max-per-core 0 --cluster-cidr 10.78.0.0/16
