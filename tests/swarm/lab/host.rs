//! A machine without Docker, for a storage server or a client. It runs shell scripts as jobs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::node::{self, Machine, Switch};
use crate::common::{get, until};

pub struct Host {
    machine: Machine,
    pub dir: PathBuf,
    jobs: AtomicUsize,
}

pub struct Job(PathBuf);

impl Host {
    /// A `guest` has a kernel of its own, with NFS and CephFS whatever this machine's has.
    pub fn boot(switch: &Switch, number: usize, lab: &Path, guest: bool) -> Self {
        let dir = lab.join(format!("host{number}"));
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("host.sh"), include_str!("host.sh")).unwrap();
        let (kind, address) = (if guest { "guest" } else { "plain" }, node::address(number));
        let log = File::create(dir.join("console.out")).unwrap();
        let machine =
            Machine::boot(switch, number, include_str!("host.sh"), &[&kind, &dir, &address], log);
        until("the host is up", || dir.join("up").exists());
        Self { machine, dir, jobs: 0.into() }
    }

    pub fn start(&self, script: &str) -> Job {
        let id = self.jobs.fetch_add(1, Ordering::Relaxed);
        fs::write(self.dir.join(format!("{id}.sh")), script).unwrap();
        self.machine.input().write_all(format!("{id}\n").as_bytes()).unwrap();
        Job(self.dir.join(id.to_string()))
    }

    pub fn inside<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        self.machine.inside(job)
    }

    /// The output of a script that must work.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let job = self.start(script);
        assert_eq!(job.wait(), 0, "{script}\n{}", job.output());
        job.output().trim().into()
    }
}

impl Job {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.with_extension("out")).unwrap_or_default()).into()
    }

    pub fn code(&self) -> Option<i32> {
        fs::read_to_string(self.0.with_extension("code")).ok()?.trim().parse().ok()
    }

    #[track_caller]
    pub fn wait(&self) -> i32 {
        get("the job ends", || self.code())
    }

    #[track_caller]
    pub fn await_words(&self, words: &str) {
        until(&format!("the job says {words:?}"), || {
            let (ended, output) = (self.code().is_some(), self.output());
            assert!(!ended || output.contains(words), "it ended without {words:?}:\n{output}");
            output.contains(words)
        });
    }
}
