//! A takeover on shared storage, with the shortest lease and the shipped evict hook.

use super::figures::{Target, report_alone};
use super::rounds;
use crate::lab::FileSystem::{CephFuse, CephKernel};
use crate::storage::{NFS3, NFS4, eviction};

#[test]
#[ignore = "a benchmark"]
fn with_the_evict_hook() {
    for (name, file_system) in [
        ("NFSv4", NFS4),
        ("NFSv3", NFS3),
        ("CephFS with FUSE", CephFuse),
        ("CephFS in the kernel", CephKernel),
    ] {
        let times: Vec<f64> = (0..rounds(3)).map(|_| eviction::takeover(file_system)).collect();
        report_alone(&format!("A takeover on {name}"), "s", &times, Target::AtMost(8.0));
    }
}
