//! Signalling everything that runs below this process.

use std::fs;

use super::Signal;

/// For the final exit. As PID 1 this needs no `/proc`, and reaches `docker exec` sessions too.
pub(super) fn signal_everyone(signal: Signal) {
    if std::process::id() == 1 { signal.send(-1) } else { signal_descendants(signal) }
}

pub(super) fn signal_descendants(signal: Signal) {
    let processes: Vec<(i32, i32)> = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter_map(|pid| Some((pid, parent_of(pid)?)))
        .collect();
    let mut parents = vec![std::process::id() as i32];
    while let Some(parent) = parents.pop() {
        for &(pid, _) in processes.iter().filter(|(_, of)| *of == parent) {
            signal.send(pid);
            parents.push(pid);
        }
    }
}

fn parent_of(pid: i32) -> Option<i32> {
    // The line is "PID (NAME) STATE PARENT …", and NAME may hold any byte.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}
