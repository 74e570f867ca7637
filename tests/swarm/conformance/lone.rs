//! A cluster of one in a plain container, which starts much sooner than a service.

use super::{Cluster, Engine};
use crate::common::{Ran, until};
use crate::lab::SECRET;

/// The second field is where the volume is mounted.
pub struct Lone(pub Cluster, pub &'static str);

impl Lone {
    pub fn new(engine: Engine, mount: &'static str) -> Self {
        let cluster = Cluster::new(engine, 1);
        cluster.file("secret", SECRET);
        Self(cluster, mount)
    }

    /// The start of a `docker run`. The test's files are in `/files`.
    pub fn container(&self, options: &str) -> String {
        let (volume, files) = (self.0.volume(1), self.0.dir.join("files"));
        let mounts = format!("-v {}:{} -v {}:/files", volume.display(), self.1, files.display());
        format!("run --network none {mounts} {} {}", options.trim_end(), self.0.image())
    }

    /// Replaces the member by one with these options of Docker's, and this command.
    pub fn start(&self, options: &str, command: &str) {
        self.0.docker(1, "stop db");
        self.0.docker(1, "rm db");
        let settings = "SECRET_FILE=/files/secret CLUSTER=shop NAME=db SLOT=1 PEERS=127.0.0.1 \
            ADDRESS=127.0.0.1 BOOTSTRAP_EXPECT=1";
        let settings: String = settings.split(' ').map(|it| format!("-e SLOTINIT_{it} ")).collect();
        let container = self.container(&format!("--detach --name db {settings}{options}"));
        self.0.docker(1, format!("{container} {command}").trim_end()).ok();
    }

    pub fn log(&self) -> String {
        let Ran { out, err, .. } = self.0.docker(1, "logs db");
        out + &err
    }

    #[track_caller]
    pub fn await_words(&self, words: &str) {
        until(&format!("it says {words:?}"), || {
            let ended = self.0.docker(1, "inspect --format {{.State.Running}} db").ok() == "false";
            let log = self.log();
            assert!(log.contains(words) || !ended, "it ended without {words:?}:\n{log}");
            log.contains(words)
        });
    }

    #[track_caller]
    pub fn is_refused(&self, words: &str) {
        self.await_words(words);
        assert_eq!(self.0.docker(1, "wait db").ok(), "78");
    }

    pub fn adopt(&self, options: &str, command: &str) {
        self.start(options, command);
        self.await_words("[unadopted]");
        self.0.docker(1, "exec db slotinit adopt").ok();
    }
}
