//! Runs a scenario under Debian's kernel, for what this machine's kernel may lack.
//!
//! QEMU emulates the guest in software. It has no network card, and sees this machine's files read-only.

use std::path::PathBuf;

use super::{Images, images, new_folder, project};
use crate::common::sh;

/// Inside a guest, the images that were built for it outside.
pub fn images() -> Option<PathBuf> {
    std::env::var_os("GUEST_IMAGES").map(Into::into)
}

/// Moves the time of day on every node. Outside a guest, that would be this machine's.
pub fn move_clock(by: &str) {
    assert!(images().is_some());
    sh(r#"date --set "$1""#, &[&by]);
}

/// The calling test runs again inside the guest, and only there gets to its `scenario`.
pub fn run(set: Images, scenario: impl FnOnce()) {
    if images().is_some() {
        return scenario();
    }
    let dir = new_folder();
    images::install(&dir.join("files/images"), set);
    let script = r#"cd "$1"; tools=$2/target/tools/guest
        "$2/tests/swarm/lab/guest-kernel" >&2
        /usr/sbin/mkfs.ext4 -q -d files disk 8G >&2
        timeout 3600 qemu-system-x86_64 -accel tcg,thread=multi -cpu qemu64 -smp 2 -m 2G -nodefaults -display none -no-reboot \
          -serial file:console -drive file=disk,format=raw,if=virtio,cache=unsafe \
          -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
          -kernel "$tools/kernel" -initrd "$tools/initrd" \
          -append "console=ttyS0 quiet panic=-1 mitigations=off -- $2/tests/swarm/lab/guest.sh $tools $3 $4" || true
        cat console; rm -r "$1""#;
    let test = std::thread::current().name().unwrap().to_owned();
    let said = sh(script, &[&dir, &project(), &std::env::current_exe().unwrap(), &test]);
    eprintln!("{said}");
    assert!(said.contains("test result: ok. 1 passed"));
}
