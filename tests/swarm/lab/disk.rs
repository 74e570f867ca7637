//! A file system of its own for a node's volumes, which can lose power.
//!
//! It is ext4 on a loop device. A shutdown without a flush drops the page cache and the open
//! journal transaction, so only what was synced or written back is there at the next mount.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Images, Lab, images};
use crate::common::{sh, until};

/// `node.sh` mounts this file if it is there.
const IMAGE: &str = "volumes.img";
const LOOP_DEVICES: u32 = 7;
const EXT4_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587d;
const NO_LOG_FLUSH: u32 = 2;

fn format(image: &Path) {
    let script = r#"rm -f "$1"; truncate --size 16G "$1"
        /usr/sbin/mkfs.ext4 -q -m 0 -E lazy_itable_init=1,lazy_journal_init=1,nodiscard "$1""#;
    sh(script, &[&image]);
}

#[allow(unsafe_code)]
fn shut_down(folder: File) {
    // On any other file system, this would stop the machine's own disk.
    assert_eq!(libc::major(folder.metadata().unwrap().dev()), LOOP_DEVICES);
    // SAFETY: The descriptor is open, and the request reads one `u32` through the pointer.
    let result = unsafe { libc::ioctl(folder.as_raw_fd(), EXT4_IOC_SHUTDOWN, &NO_LOG_FLUSH) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
}

impl Lab {
    /// Machines whose volumes can lose power. Only a node itself sees the files in them.
    pub fn with_own_disks(size: usize, set: Images) -> Self {
        Self::new(size, |disk| {
            images::install(disk, set);
            format(&disk.join(IMAGE));
        })
    }

    /// Where a node has that file system.
    pub fn volumes(&self, number: usize) -> PathBuf {
        self.disk(number).join("data/volumes")
    }

    /// Waits until the kernel has unmounted the file system of a node that is down.
    pub(super) fn idle_image(&self, number: usize) -> PathBuf {
        let image = self.disk(number).join(IMAGE);
        let users = || sh(r#"/usr/sbin/losetup --associated "$1""#, &[&image]);
        until("the disk is free", || !image.exists() || users().is_empty());
        image
    }

    /// These nodes stop at once, and lose every write that was not synced.
    pub fn cut_power(&self, numbers: &[usize]) {
        // An open folder keeps the file system from the orderly unmount that ends a crash.
        let open = |number: &usize| {
            assert!(self.disk(*number).join(IMAGE).exists());
            let init = self.nodes.borrow()[number].init;
            File::open(format!("/proc/{init}/root{}", self.volumes(*number).display())).unwrap()
        };
        let folders: Vec<File> = numbers.iter().map(open).collect();
        self.crash(numbers.iter().copied());
        folders.into_iter().for_each(shut_down);
    }

    /// The node must be down, as for the next three.
    pub fn replace_disk(&self, number: usize) {
        format(&self.idle_image(number));
    }

    pub fn snapshot_disk(&self, number: usize) {
        sh(r#"cp --sparse=always "$1" "$1.old""#, &[&self.idle_image(number)]);
    }

    /// Cuts the engine's last written file of over 8 KiB in half.
    pub fn damage_disk(&self, number: usize) {
        let cut = r#"mount -o loop "$1" /mnt
            find /mnt/*/_data/slotinit.seats/*/data -type f -size +8k -printf '%T@ %s %p\n' | sort -n | tail -n 1 |
              while read -r _ size file; do truncate --size $((size / 2)) "$file"; echo "cut $file"; done"#;
        eprintln!(
            "{}",
            sh(r#"unshare --mount bash -ec "$2" sh "$1""#, &[&self.idle_image(number), &cut])
        );
    }

    pub fn revert_disk(&self, number: usize) {
        sh(r#"mv "$1.old" "$1""#, &[&self.idle_image(number)]);
    }
}
