//! What kind of file system the volume is on, and what its mount options mean for the lease.

use std::path::{Path, PathBuf};

use crate::config::Storage;
use crate::core::lease::{Family, Locks, MountInfo};
use crate::random;

/// Any other type may be shared: unknown is never "local".
const LOCAL: &[&str] =
    &["bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "jfs", "overlay", "tmpfs", "xfs", "zfs"];

pub struct Mount {
    pub info: MountInfo,
    /// Why the data would go with the task, unless the user has allowed that.
    pub vanishes: Option<&'static str>,
    /// It should be shared, and is the host's own disk, as when the share was not mounted at boot.
    pub lacks_share: bool,
    /// This host may deny for a while that another host's new files exist.
    pub remembers_missing_names: bool,
    /// Each has a code for `doctor`, and a text.
    pub warnings: Vec<(&'static str, &'static str)>,
}

/// One line of the mount table.
#[derive(Default)]
struct Entry {
    device: String,
    /// The folder of the file system that is mounted.
    source: String,
    point: PathBuf,
    kind: String,
    options: Vec<String>,
}

/// Why no data may be put on a volume.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{volume} {why}, so the data would go with the task. Mount a named volume at {volume}, \
         or set SLOTINIT_STORAGE=ephemeral if the data may be lost"
    )]
    Vanishes { volume: PathBuf, why: &'static str },
    #[error(
        "SLOTINIT_STORAGE is shared, and {volume} is an unused folder on this host's own disk. \
         Mount the share on this host. If this host is the share's server, let another start first"
    )]
    LacksShare { volume: PathBuf },
}

impl Mount {
    /// A volume that `is_used` already has proved to be the right one.
    pub fn refusal(&self, volume: &Path, is_used: bool) -> Option<Refusal> {
        if let Some(why) = self.vanishes {
            Some(Refusal::Vanishes { volume: volume.into(), why })
        } else if self.lacks_share && !is_used {
            Some(Refusal::LacksShare { volume: volume.into() })
        } else {
            None
        }
    }
}

/// `volume` must have no symbolic link in it.
pub fn examine(volume: &Path, setting: Option<Storage>) -> Mount {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = boot.unwrap_or_else(|_| random::text());
    let mut mount =
        judge(&entry_of(&String::from_utf8_lossy(&table), volume), setting, boot.trim());
    if !mount.info.is_local() && std::env::current_dir().is_ok_and(|dir| dir.starts_with(volume)) {
        let text = "it holds the working directory, so Docker's health check hangs when it does. Set working_dir to /";
        mount.warnings.push(("working-dir", text));
    }
    mount
}

/// The mount that `path` is on, if that outlasts the task and is not the root.
pub fn lasting_volume(path: &Path) -> Option<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let entry = entry_of(&String::from_utf8_lossy(&table), path);
    (vanishes(&entry).is_none() && entry.point.parent().is_some()).then_some(entry.point)
}

fn judge(entry: &Entry, setting: Option<Storage>, boot: &str) -> Mount {
    let is_ephemeral = setting == Some(Storage::Ephemeral);
    let setting = if is_ephemeral { None } else { setting };
    let has = |names: &[&str]| entry.options.iter().any(|option| names.contains(&option.as_str()));
    let kind = entry.kind.as_str();
    let named = match kind {
        "nfs" | "nfs4" => Family::Nfs,
        "fuse.glusterfs" => Family::Gluster,
        "ceph" | "fuse.ceph" | "fuse.ceph-fuse" => Family::Ceph,
        _ if setting.is_none() && LOCAL.contains(&kind) => Family::Local,
        _ => Family::Other,
    };
    let forced = setting == Some(Storage::Local);
    let family = if forced { Family::Local } else { named };
    let unlocked = has(&["nolock", "nobrl", "local_lock=all", "local_lock=posix"]);
    let locks = match family {
        Family::Local => Locks::Taken,
        _ if unlocked => Locks::Unusable,
        Family::Nfs if kind == "nfs" && !entry.options.iter().any(|o| o.starts_with("vers=4")) => {
            Locks::Heeded
        }
        _ => Locks::Taken,
    };
    let warnings = [
        (
            forced && named != Family::Other,
            "mount-option",
            "SLOTINIT_STORAGE=local trusts the kernel's lock alone, and this file system can lose \
             it. Remove the setting, unless only this host can reach the volume",
        ),
        (
            family == Family::Other && setting.is_none(),
            "mount-option",
            "its file system is unknown and may be shared, so a takeover gets every precaution. \
             Set SLOTINIT_STORAGE=local if only this host can reach it",
        ),
        (
            unlocked,
            "mount-option",
            "with nolock or local_lock, a lock does not reach other hosts. Only the numbered lease \
             keeps them out, and a paused container can lose it. Mount with NFSv4 and locks",
        ),
        (
            has(&["soft", "softerr"]),
            "mount-option",
            "a soft mount fails writes when the server is slow, which can damage the data and ends \
             the lease. Mount with hard",
        ),
    ];
    Mount {
        info: MountInfo { family, locks, client: format!("{boot}/{}", entry.device) },
        vanishes: if is_ephemeral { None } else { vanishes(entry) },
        lacks_share: setting == Some(Storage::Shared) && LOCAL.contains(&kind),
        remembers_missing_names: family == Family::Nfs
            && !has(&["lookupcache=pos", "lookupcache=none"]),
        warnings: warnings
            .into_iter()
            .filter(|(holds, ..)| *holds)
            .map(|(_, code, text)| (code, text))
            .collect(),
    }
}

fn vanishes(entry: &Entry) -> Option<&'static str> {
    // Docker names a volume like this if only the image asked for it.
    let name = entry.source.strip_suffix("/_data").and_then(|rest| rest.rsplit('/').next());
    let is_random = |name: &str| name.len() == 64 && name.chars().all(|c| c.is_ascii_hexdigit());
    if name.is_some_and(is_random) {
        Some("is an anonymous volume")
    } else if entry.source.contains("/kubernetes.io~empty-dir/") {
        Some("is an emptyDir")
    } else if ["tmpfs", "ramfs"].contains(&entry.kind.as_str()) {
        Some("is in memory")
    } else if entry.point == Path::new("/") && is_containers_root(entry) {
        Some("has no volume mounted")
    } else {
        None
    }
}

/// Most storage drivers of Docker use overlay. The others show only by its mark.
fn is_containers_root(entry: &Entry) -> bool {
    let is_layer =
        entry.source.contains("/btrfs/subvolumes/") || entry.source.contains("/vfs/dir/");
    let is_dataset = entry.kind == "zfs" && Path::new("/.dockerenv").exists();
    entry.kind.contains("overlay") || is_layer || is_dataset
}

/// Of two mounts on one point, the later hides the earlier.
fn entry_of(table: &str, path: &Path) -> Entry {
    let entries = table.lines().filter_map(|line| {
        let (head, tail) = line.split_once(" - ")?;
        let head: Vec<&str> = head.split(' ').collect();
        let tail: Vec<&str> = tail.split(' ').collect();
        let point = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")]
            .iter()
            .fold((*head.get(4)?).to_owned(), |text, (code, c)| text.replace(code, c));
        Some(Entry {
            device: head[2].into(),
            source: head[3].into(),
            point: point.into(),
            kind: tail[0].into(),
            options: tail.get(2)?.split(',').map(str::to_owned).collect(),
        })
    });
    entries
        .filter(|entry| path.starts_with(&entry.point))
        .max_by_key(|entry| entry.point.iter().count())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "1 0 0:1 / / rw - overlay overlay rw
2 1 8:1 /v /data rw shared:1 - ext4 /dev/sda1 rw
3 2 0:9 / /data/my\\040db rw - nfs4 host:/x rw,vers=4.2,hard,lookupcache=pos,local_lock=none
4 1 8:1 / /g rw - xfs /dev/sdb rw
5 4 0:7 / /g rw - fuse.glusterfs host:/v rw
6 1 0:8 / /three rw - nfs host:/x rw,vers=3,hard,lookupcache=pos,local_lock=none
7 1 0:6 / /lax rw - nfs host:/x rw,vers=3,soft,nolock,local_lock=all
8 1 0:5 / /odd rw - 9p share rw
9 1 0:4 / /memory rw - tmpfs tmpfs rw
10 1 8:1 /docker/volumes/0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef/_data /unnamed rw - ext4 /dev/sda1 rw";

    fn mount(path: &str, setting: Option<Storage>) -> (Family, Locks, String) {
        let Mount { info, warnings, .. } = judge(&entry_of(TABLE, path.as_ref()), setting, "boot");
        (info.family, info.locks, warnings.into_iter().map(|(_, text)| text).collect())
    }

    #[test]
    fn the_innermost_and_latest_mount_decides() {
        let quiet = |family, locks| (family, locks, String::new());
        assert_eq!(mount("/data/my", None), quiet(Family::Local, Locks::Taken));
        assert_eq!(mount("/data/my db/x", None), quiet(Family::Nfs, Locks::Taken));
        assert_eq!(mount("/g", None), quiet(Family::Gluster, Locks::Taken));
        assert_eq!(mount("/three", None), quiet(Family::Nfs, Locks::Heeded));
        assert_eq!(mount("/data", Some(Storage::Shared)), quiet(Family::Other, Locks::Taken));
        assert_eq!(mount("/odd", Some(Storage::Local)), quiet(Family::Local, Locks::Taken));
    }

    #[test]
    fn a_volume_that_goes_with_the_task_or_lacks_its_share_is_refused() {
        let refusal = |path: &str, setting, is_used| {
            judge(&entry_of(TABLE, path.as_ref()), setting, "").refusal(path.as_ref(), is_used)
        };
        for path in ["/var/lib/db", "/memory", "/unnamed"] {
            for setting in [None, Some(Storage::Local)] {
                let text = refusal(path, setting, true).unwrap().to_string();
                assert!(text.contains(&format!("Mount a named volume at {path}")), "{text}");
            }
            assert_eq!(refusal(path, Some(Storage::Ephemeral), false), None);
        }
        assert_eq!(refusal("/data", None, false), None);
        assert!(
            refusal("/data", Some(Storage::Shared), false)
                .unwrap()
                .to_string()
                .contains("Mount the share")
        );
        assert_eq!(refusal("/data", Some(Storage::Shared), true), None);
        assert_eq!(refusal("/g", Some(Storage::Shared), false), None);
    }

    #[test]
    fn only_a_default_nfs_mount_remembers_missing_names() {
        let mount = |path: &str| judge(&entry_of(TABLE, path.as_ref()), None, "");
        let remembers = ["/lax", "/three", "/g"].map(|path| mount(path).remembers_missing_names);
        assert_eq!(remembers, [true, false, false]);
    }

    #[test]
    fn unknown_is_never_local_and_each_danger_is_named() {
        assert_eq!(judge(&Entry::default(), None, "").info.family, Family::Other);
        assert!(mount("/odd", None).2.contains("may be shared"));
        assert!(mount("/g", Some(Storage::Local)).2.contains("Remove the setting"));
        let (_, locks, warnings) = mount("/lax", None);
        assert_eq!(locks, Locks::Unusable);
        assert!(["nolock", "soft"].iter().all(|word| warnings.contains(word)));
    }
}
