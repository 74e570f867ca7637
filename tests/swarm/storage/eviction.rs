//! `examples/evict` on the storage's server, reached through SSH as the manual describes.

use super::{Container, NFS4, timed_cut_off};
use crate::common::{throughout, until};
use crate::lab::FileSystem::{self, CephFuse, CephKernel, Nfs};
use crate::lab::{Storage, project};

/// The server's users are this machine's, which may lack the one that sshd needs.
const SSH_SERVER: &str = r#"
    ssh-keygen -q -N '' -t ed25519 -f host_key
    ssh-keygen -q -N '' -t ed25519 -f key
    echo "restrict,command=\"$FORCED\" $(<key.pub)" >authorized_keys
    echo "storage $(<host_key.pub)" >known_hosts
    printf '%s\n' "HostName $(hostname -i)" 'HostKeyAlias storage' "IdentityFile $PWD/key" "UserKnownHostsFile $PWD/known_hosts" >ssh_config
    printf '%s\n' root:*:0:0::/:/bin/bash sshd:*:99:99::/:/bin/false >/run/passwd
    mount --bind /run/passwd /etc/passwd
    mkdir /run/sshd
    LD_LIBRARY_PATH=$(echo "$TOOLS"/usr/lib/*-gnu) "$TOOLS/usr/sbin/sshd" -f /dev/null -h "$PWD/host_key" -E "$PWD/sshd.out" \
      -o "AuthorizedKeysFile $PWD/authorized_keys" -o 'StrictModes no'"#;

/// The server, and the options of a task that may have it evict a host.
fn with_hook(file_system: FileSystem) -> (Storage, String) {
    let storage = Storage::new(file_system);
    let (folder, project) = (storage.server.dir.display(), project().display());
    let kind = if matches!(file_system, Nfs(_)) { "nfs" } else { "ceph vol" };
    storage.server.run(&format!(
        "cd {folder}; TOOLS={project}/target/tools; \
         FORCED='CEPH_CONF=/run/ceph.conf {project}/examples/evict {kind}'{SSH_SERVER}"
    ));
    let hook = format!(r#"sh -c "ssh -F {folder}/ssh_config storage \$SLOTINIT_VANISHED_NAME""#);
    let options = format!("--lease-ttl 5s --name $(hostname) --hook-evict '{hook}'");
    (storage, options)
}

/// The seconds from a silent cut until the successor has written. The old holder gets no write in.
pub fn takeover(file_system: FileSystem) -> f64 {
    let (storage, options) = with_hook(file_system);
    let (state, seconds) = timed_cut_off(&storage, file_system, Some(&options), false);
    assert_eq!(state, "new");
    seconds
}

/// A holder that is paused stays the holder, and one whose host is then cut off is evicted.
fn only_a_dead_host_is_evicted(file_system: FileSystem) {
    let (storage, options) = with_hook(file_system);
    let [one, two] = [1, 2].map(|number| storage.client(number, file_system));
    let old = Container::saver(&one, Some(&options), "old");
    old.job.await_words("started");
    let new = Container::saver(&two, Some(&options), "new");
    new.job.await_words("[standing-by]");

    old.signal_all("STOP");
    new.job.await_words("host11 answers, so it keeps its locks");
    throughout(6, "the standby waits", || new.ticks().is_empty());
    old.signal_all("CONT");
    until("the holder runs on", || old.reason() == "running" && new.reason() == "standing-by");

    storage.cut(1);
    new.job.await_words("host11 is evicted");
    new.job.await_words("started");
    storage.heal(1);
    assert_eq!(old.job.wait(), 74);
    assert!(!old.job.output().contains("saving"));
    assert_eq!(storage.client(3, file_system).run("cat /mnt/vol/state"), "new");
}

#[test]
#[ignore = "needs root"]
fn long_on_nfs4_only_a_dead_host_is_evicted() {
    only_a_dead_host_is_evicted(NFS4);
}

#[test]
#[ignore = "needs root"]
fn long_on_ceph_fuse_only_a_dead_host_is_evicted() {
    only_a_dead_host_is_evicted(CephFuse);
}

#[test]
#[ignore = "needs root"]
fn long_on_kernel_ceph_only_a_dead_host_is_evicted() {
    only_a_dead_host_is_evicted(CephKernel);
}
