//! Whether the volume is on a file system where a kernel lock is exact.

use std::path::{Path, PathBuf};

use crate::settings::Storage;

/// Any other type may be shared: unknown is never "local".
const LOCAL: &[&str] =
    &["bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "jfs", "overlay", "tmpfs", "xfs", "zfs"];

pub(super) fn check(volume: &Path, setting: Option<Storage>) -> Result<(), String> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mount = mount_of(&String::from_utf8_lossy(&table), volume);
    if mount.as_ref().is_some_and(|(point, kind)| point == Path::new("/") && kind == "overlay") {
        tracing::warn!(
            "no volume is mounted at {}, so the data goes with the container. Mount one there",
            volume.display()
        );
    }
    judge(mount.as_ref().map(|(_, kind)| kind.as_str()), setting)
}

fn judge(kind: Option<&str>, setting: Option<Storage>) -> Result<(), String> {
    const REFUSAL: &str = "This version cannot keep a second writer off shared storage. \
                           Use a local volume on each node";
    match (setting, kind) {
        (Some(Storage::Local), _) => Ok(()),
        (Some(Storage::Shared), _) => Err(format!("SLOTINIT_STORAGE is `shared`. {REFUSAL}")),
        (None, Some(kind)) if LOCAL.contains(&kind) => Ok(()),
        (None, kind) => Err(format!(
            "its file system ({}) may be shared. {REFUSAL}, or set SLOTINIT_STORAGE=local if only \
             this host can reach it",
            kind.unwrap_or("unknown")
        )),
    }
}

/// The mount point and type. Of two mounts on one point, the later hides the earlier.
fn mount_of(table: &str, path: &Path) -> Option<(PathBuf, String)> {
    let mounts = table.lines().filter_map(|line| {
        let (head, tail) = line.split_once(" - ")?;
        let point = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")]
            .iter()
            .fold(head.split(' ').nth(4)?.to_owned(), |text, (code, c)| text.replace(code, c));
        Some((PathBuf::from(point), tail.split(' ').next()?.to_owned()))
    });
    mounts
        .filter(|(point, _)| path.starts_with(point))
        .max_by_key(|(point, _)| point.iter().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_local_file_systems_pass() {
        let table = "1 0 0:1 / / rw - overlay overlay rw\n\
                     2 1 8:1 /v /data rw shared:1 - ext4 /dev/sda1 rw\n\
                     3 2 0:9 / /data/my\\040db rw - nfs4 host:/x rw\n\
                     4 1 8:1 / /g rw - xfs /dev/sdb rw\n\
                     5 4 0:7 / /g rw - fuse.glusterfs host:/v rw\n";
        let check = |path: &str, setting| {
            judge(mount_of(table, path.as_ref()).as_ref().map(|(_, kind)| kind.as_str()), setting)
        };
        assert_eq!(check("/data/my", None), Ok(()));
        assert!(check("/data/my db/x", None).unwrap_err().contains("(nfs4) may be shared"));
        assert!(check("/g", None).unwrap_err().contains("fuse.glusterfs"));
        assert_eq!(check("/g", Some(Storage::Local)), Ok(()));
        assert!(check("/data", Some(Storage::Shared)).is_err());
        assert!(judge(None, None).is_err());
    }
}
