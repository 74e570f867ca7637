//! Real GlusterFS, NFS and CephFS, with their default time-outs.

use std::path::{Path, PathBuf};

use super::host::Host;
use super::node::{self, Switch};
use super::{logs, new_folder};

/// The number of the server's machine.
const SERVER: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileSystem {
    Gluster,
    /// With these mount options.
    Nfs(&'static str),
    CephFuse,
    CephKernel,
}

const GLUSTER: &str = "
    glusterd
    until gluster volume list; do sleep 0.2; done
    gluster --mode=script volume create vol replica 3 $SERVER:$DIR/brick{1,2,3} force
    gluster --mode=script volume start vol";

const NFS: &str = "
    mkfs.ext4 -q /dev/ubda
    mount /dev/ubda /mnt/vol
    mount -t nfsd nfsd /proc/fs/nfsd
    touch /var/lib/nfs/{etab,rmtab}
    rpcbind
    rpc.statd --no-notify
    exportfs -i -o rw,sync,no_root_squash,no_subtree_check,fsid=0 $SERVER/24:/mnt/vol
    rpc.mountd
    rpc.nfsd --grace-time 10 8";

const CEPH_CONFIG: &str = r#"
    export CEPH_CONF=/run/ceph.conf
    printf '%s\n' '[global]' fsid=5e1f0a70-0000-4000-8000-000000000001 mon_host=$SERVER public_network=$SERVER/24 \
      auth_{cluster,service,client}_required=none osd_pool_default_size=1 osd_crush_chooseleaf_type=0 \
      osd_objectstore=memstore memstore_device_bytes=1073741824 >$CEPH_CONF"#;

const CEPH: &str = "
    mkdir -p /var/lib/ceph/{mon/ceph-a,osd/ceph-0,mds/ceph-a}
    ceph-mon -i a --mkfs
    ceph-mon -i a
    ceph osd create
    ceph-osd -i 0 --mkfs
    ceph-osd -i 0
    for pool in meta data; do ceph osd pool create $pool 4; done
    ceph fs new vol meta data
    ceph-mds -i a
    until ceph mds stat | grep up:active; do sleep 0.2; done";

impl FileSystem {
    pub(super) fn serve(self, switch: &Switch, lab: &Path) -> Host {
        let server = Host::boot(switch, SERVER, lab, matches!(self, Self::Nfs(_)));
        let script = match self {
            Self::Gluster => GLUSTER.into(),
            Self::Nfs(_) => NFS.into(),
            Self::CephFuse | Self::CephKernel => [CEPH_CONFIG, CEPH].concat(),
        };
        server.run(&format!(
            "SERVER={} DIR={}\n{script}",
            node::address(SERVER),
            server.dir.display()
        ));
        server
    }

    /// A script that mounts it at `place`.
    pub fn mount(self, place: &str) -> String {
        let command = match self {
            Self::Gluster => {
                "glusterfs --volfile-server=$SERVER --volfile-id=vol --log-file=/run/glusterfs.log"
                    .into()
            }
            Self::Nfs(options) if options.contains("vers=3") => {
                format!(
                    "rpcbind && rpc.statd --no-notify || true; mount -t nfs -o {options} $SERVER:/mnt/vol"
                )
            }
            Self::Nfs(options) => format!("mount -t nfs -o {options} $SERVER:/"),
            Self::CephFuse => format!("{CEPH_CONFIG}\nceph-fuse"),
            Self::CephKernel => "mount -i -t ceph -o name=admin $SERVER:6789:/".into(),
        };
        format!(
            "SERVER={}; mkdir -p {place}; {command} {place}; stat {place}",
            node::address(SERVER)
        )
    }
}

/// One server, for clients without Docker.
pub struct Storage {
    pub server: Host,
    switch: Switch,
    pub dir: PathBuf,
    _folder: Folder,
}

struct Folder(PathBuf);

impl Storage {
    pub fn new(file_system: FileSystem) -> Self {
        let (switch, folder) = (Switch::new(), Folder(new_folder()));
        Self {
            server: file_system.serve(&switch, &folder.0),
            switch,
            dir: folder.0.clone(),
            _folder: folder,
        }
    }

    /// A new machine, with the volume at `/mnt/vol`.
    pub fn client(&self, number: usize, file_system: FileSystem) -> Host {
        let guest = matches!(file_system, FileSystem::Nfs(_) | FileSystem::CephKernel);
        let client = Host::boot(&self.switch, number, &self.dir, guest);
        client.run(&file_system.mount("/mnt/vol"));
        client
    }

    pub fn cut(&self, number: usize) {
        self.switch.cut(number);
    }

    pub fn heal(&self, number: usize) {
        self.switch.heal(number);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let kept = logs::failure_folder();
            let copy = r#"cd "$1"; find . -maxdepth 2 \( -name '*.out' -o -name '*.sh' \) -exec cp --parents {} "$2" \;"#;
            crate::common::sh(copy, &[&self.0, &kept]);
            eprintln!("All logs are in {}", kept.display());
        }
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
