//! What a user brings to Valkey or Redis, tried on a cluster of one in a plain container.

use std::fs;

use super::super::Engine;
use super::super::lone::Lone;
use crate::common::{feed, run, sh};
use crate::lab::{Lab, project};

const NO_PASSWORD: &str = "-e ALLOW_EMPTY_PASSWORD=yes";

impl Lone {
    #[track_caller]
    fn serve(&self, config: &str, options: &str) {
        self.0.file("own.conf", config);
        self.start(options, "/files/own.conf");
        self.await_words("[serving]");
    }

    /// The answers to these lines, with spaces between them.
    fn ask(&self, lines: &str) -> String {
        let cli = format!("{}-cli", self.0.engine.image);
        let answers = feed(Lab::client(&self.0, 1).args(["exec", "-i", "db", &cli]), lines).ok();
        answers.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// A server without slotinit takes one command on the volume, and stops.
    fn plain(&self, options: &str, arguments: &str, command: &str) {
        let script = format!(
            "$0-server --dir /data {arguments} & until $0-cli -e {command}; do kill -0 $! || exit; done
            $0-cli SHUTDOWN && wait"
        );
        let container = self.container(&format!("--rm --entrypoint sh {options}"));
        let mut docker = Lab::client(&self.0, 1);
        run(docker.args(container.split_whitespace()).args(["-c", &script, self.0.engine.image]))
            .ok();
    }
}

pub fn own_files(engine: Engine) {
    let lone = Lone::new(engine, "/data");
    lone.serve("requirepass 'a b'\nrename-command CONFIG \"\"", NO_PASSWORD);
    assert!(lone.ask("SET a 1").starts_with("NOAUTH"));
    assert!(lone.ask("AUTH 'a b'\nSET a 1\nCONFIG GET dir").starts_with("OK OK NOPERM"));

    // `CONFIG REWRITE` leaves such a line.
    let rewritten = "user default on nopass sanitize-payload ~* &* +@all\nhz 20";
    lone.serve(rewritten, "-e REDIS_PASSWORD=given -e VALKEY_EXTRA_FLAGS=--hz\t30");
    assert!(lone.ask("GET a").starts_with("NOAUTH"));
    assert_eq!(lone.ask("AUTH given\nGET a\nCONFIG GET hz"), "OK 1 hz 30");

    // The second start reads the transaction from the log.
    lone.0.file("users.acl", "user default on nopass ~* +@read\nuser app on >x ~* +@all");
    lone.serve("aclfile /files/users.acl", NO_PASSWORD);
    lone.ask("AUTH app x\nMULTI\nSET b 2\nSET c 3\nEXEC");
    lone.serve("aclfile /files/users.acl", NO_PASSWORD);
    let answers = lone.ask("MGET a b c\nSET d 4");
    assert!(answers.starts_with("1 2 3 NOPERM"), "{answers}");

    for line in [
        "requirepas hunter2",
        "maxmemory plenty",
        "user app on >hunter2 +nothing",
        "loadmodule /none.so",
        "logfile /none/log",
        "unixsocket /none/socket",
        "replicaof elsewhere 6379",
    ] {
        lone.0.file("own.conf", &format!("hz 20\n\n{line}\nhz 30"));
        lone.start(NO_PASSWORD, "/files/own.conf");
        lone.is_refused("/files/own.conf, line 3: ");
        assert!(!lone.log().contains("hunter2"), "{}", lone.log());
    }

    let old = lone.0.file("redis-server", "#!/bin/sh\necho Redis server v=6.2.14 sha=0");
    sh(r#"chmod +x "$1""#, &[&old]);
    lone.start(NO_PASSWORD, "/files/redis-server");
    lone.is_refused("version 6.2 of the engine");
}

/// The server once kept a log, and has long saved only snapshots.
pub fn old_data(engine: Engine) {
    let lone = Lone::new(engine, "/data");
    let volume = lone.0.volume(1);
    let leave_both = || {
        lone.plain(NO_PASSWORD, "--appendonly yes --save ''", "SET old 1");
        sh(r#"touch -d yesterday "$1"/appendonlydir/*"#, &[&volume]);
        lone.plain(NO_PASSWORD, "", "SET new 1");
        fs::read(volume.join("dump.rdb")).unwrap()
    };
    leave_both();
    lone.adopt(NO_PASSWORD, "");
    lone.await_words("dump.rdb is newer than the log");
    fs::remove_dir_all(volume.join("appendonlydir")).unwrap();
    lone.adopt(NO_PASSWORD, "");
    lone.await_words("[serving]");
    assert_eq!(lone.ask("KEYS *"), "new");

    lone.0.docker(1, "stop db").ok();
    lone.0.wipe(1);
    let snapshot = leave_both();
    lone.adopt(NO_PASSWORD, "--appendonly yes");
    lone.await_words("[serving]");
    assert_eq!(lone.ask("KEYS *\nSAVE"), "old OK");
    let aside = sh(r#"echo "$1"/slotinit.aside/*/data/dump.rdb"#, &[&volume]);
    assert!(fs::read(aside).unwrap() == snapshot);
}

/// Debian's old search module stands in for those that the official image of Redis has.
pub fn modules(engine: Engine) {
    let lone = Lone::new(engine, "/data");
    let folder = project().join("target/tools/usr/lib/redis/modules");
    let copy = lone.0.dir.join("modules");
    sh(r#"cp -r "$1" "$2"; : >"$2/empty.so""#, &[&folder, &copy]);
    let options = format!("{NO_PASSWORD} -v {}:/usr/local/lib/redis/modules", copy.display());
    let load = "--loadmodule /usr/local/lib/redis/modules/redisearch.so";
    lone.plain(&options, load, "FT.CREATE books SCHEMA title TEXT");
    lone.adopt(&options, "");
    lone.await_words("[serving]");
    let answers = lone.ask("FT.ADD books one 1 FIELDS title Emma\nFT.SEARCH books emma");
    assert_eq!(answers, "OK 1 one title Emma");
}
