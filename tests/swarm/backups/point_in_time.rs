//! The continuous log of PostgreSQL and Galera.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{KEY, Kind, Protected, metric, next_second, typed};
use crate::common::{get, sh, until};
use crate::conformance::{Engine, GALERA, POSTGRES};
use crate::lab::{Task, project};

impl Protected {
    pub(super) fn make_orders(&self) {
        self.query("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)");
    }

    pub(super) fn order(&self, id: u32) {
        self.query(&format!("INSERT INTO orders VALUES ({id})"));
    }

    pub(super) fn orders(&self) -> String {
        self.query("SELECT id FROM orders ORDER BY id").replace('\n', " ")
    }

    pub fn await_shipped(&self) {
        let now = next_second();
        until("the log is shipped", || {
            metric(self, "restorable_timestamp").is_some_and(|time| time >= now)
        });
    }

    fn replace(&self, task: &Task) {
        task.signal(Signal::SIGKILL);
        until("it is gone", || !self.tasks().contains(task));
        self.audit(3);
    }
}

pub fn dropped_table(engine: Engine, kind: Kind) {
    let cluster = Protected::running(engine, kind);
    cluster.make_orders();
    cluster.replace(&cluster.primary());
    cluster.order(2);
    cluster.replace(&cluster.keeper());
    cluster.order(3);
    let earlier = cluster.acknowledged();
    let time = next_second();
    next_second();
    cluster.query("INSERT INTO orders VALUES (4)");
    cluster.query("DROP TABLE orders");
    cluster.await_writes();
    let until_now = cluster.acknowledged();
    cluster.await_writes();
    let later = &cluster.acknowledged() - &until_now;
    // Only the log can have the table.
    let objects = sh(
        r#"cd "$1"; find -type f | sort; cat */*/full/*/*.json || true"#,
        &[&cluster.repository.folder],
    );
    assert_eq!(cluster.listing()["backups"].as_array().unwrap().len(), 1, "{objects}");

    let said =
        cluster.slotinit(&cluster.task_on(1), &format!("restore --to {} --yes", typed(time))).ok();
    assert!(said.contains("restoring: ") && said.contains("restored the data of"), "{said}");
    cluster.await_members_with(&earlier);
    assert_eq!(cluster.orders(), "1 2 3");
    assert!(cluster.copies().iter().all(|copy| copy.is_disjoint(&later)));
    cluster.await_writes();
    for task in cluster.tasks() {
        assert!(cluster.log_of(&task).contains("is set aside"), "{task:?}");
    }
    cluster.assert_no_secret_was_shown();
}

/// A piece that is deleted from the repository leaves times that cannot be restored.
pub fn gap(engine: Engine) {
    let cluster = Protected::running(engine, Kind::Folder);
    cluster.make_orders();
    cluster.await_shipped();
    let pieces = || sh(r#"ls -tr "$1/$2"/*/log/*"#, &[&cluster.repository.folder, &engine.service]);
    let (before, old) = (next_second(), pieces());
    cluster.await_shipped();
    let kept = pieces();
    cluster.order(2);
    cluster.await_shipped();
    let (within, lost) = (next_second(), pieces());
    cluster.await_shipped();
    assert_ne!(old, kept);
    lost.lines()
        .filter(|path| !kept.contains(path))
        .for_each(|path| std::fs::remove_file(path).unwrap());

    let restore = |time| {
        cluster.slotinit(&cluster.task_on(1), &format!("restore --to {} --yes", typed(time)))
    };
    restore(within).fails(1, "Nothing has changed");
    cluster.roll(|| cluster.update("--force"));
    get("a new backup mends the gap", || cluster.listing()["restorable"].get(1).cloned());
    restore(within).fails(1, "Nothing has changed");
    cluster.order(3);
    let after = next_second();
    cluster.await_shipped();

    for (time, orders) in [(after, "1 2 3"), (before, "1")] {
        restore(time).ok();
        cluster.await_synced(3);
        assert_eq!(cluster.orders(), orders);
    }
}

/// While the repository is away, both other members take a full copy. Only the primary then has the
/// log from before that.
pub fn only_the_primary_has_the_log(engine: Engine) {
    let cluster = Protected::running(engine, Kind::GarageWithTls);
    cluster.make_orders();
    cluster.await_shipped();
    cluster.repository.refuse_every(1);
    until("the failure shows", || metric(&cluster, "failing") == Some(1));
    cluster.order(2);
    let unshipped = next_second();
    next_second();
    cluster.order(3);
    let primary = cluster.primary().node;
    for node in cluster.numbers().filter(|node| *node != primary) {
        let task = cluster.task_on(node);
        cluster.slotinit(&task, "discard --yes").ok();
        until("its data is set aside", || cluster.log_of(&task).contains("is set aside"));
        cluster.audit(3);
    }
    cluster.repository.refuse_every(0);
    cluster.await_shipped();
    assert_eq!(cluster.listing()["restorable"].as_array().unwrap().len(), 1);
    cluster.slotinit(&cluster.task_on(1), &format!("restore --to {} --yes", typed(unshipped))).ok();
    cluster.await_synced(3);
    assert_eq!(cluster.orders(), "1 2");
}

/// The backups are turned off for a while, and the log's files stay on each member meanwhile.
pub fn unlogged_writes() {
    let cluster = Protected::running(GALERA, Kind::Folder);
    cluster.make_orders();
    cluster.await_shipped();
    cluster.remove_stack();
    cluster.deploy(json!({}));
    cluster.await_synced(3);
    cluster.order(2);
    cluster.remove_stack();
    cluster.start();
    until("a new backup mends the gap", || cluster.listing()["restorable"].get(1).is_some());
    cluster.slotinit(&cluster.task_on(1), "restore --yes").ok();
    assert_eq!(cluster.orders(), "1 2");
}

/// The manual's commands unpack the backup and its log, and a server without slotinit opens that.
pub fn by_hand() {
    let cluster = Protected::running(POSTGRES, Kind::Folder);
    cluster.make_orders();
    cluster.replace(&cluster.primary());
    cluster.order(2);
    cluster.await_shipped();
    cluster.remove_stack();

    let manual = std::fs::read_to_string(project().join("docs/backups.md")).unwrap();
    let (_, section) = manual.split_once("## Restore without slotinit").unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands: String = blocks.take(2).collect();
    let work = cluster.file("by-hand/backup.key", KEY).replace("/backup.key", "");
    let script =
        r#"cd "$1"; cp -r "$2"/postgres_db/*/* .; bash -eo pipefail -c "$3"; chown -R 999 data"#;
    sh(script, &[&work, &cluster.repository.folder, &commands]);

    let ask = "pg_ctl start --silent --log /tmp/log --options '-p 5432 -k /tmp -c hba_file=/tmp/hba' && \
        until psql -h /tmp -Atc 'SELECT pg_is_in_recovery()' | grep -qx f; do sleep 0.2; done; \
        psql -h /tmp -Atc 'SELECT id FROM orders ORDER BY id' || cat /tmp/log";
    let mut docker = crate::lab::Lab::client(&cluster, 1);
    docker.args([
        "run",
        "--rm",
        "--no-healthcheck",
        "--user",
        "postgres",
        "--env",
        "PGDATA=/work/data",
    ]);
    docker.args(["--volume", &format!("{work}:/work"), "--entrypoint", "bash", &cluster.image()]);
    docker.args(["-c", &format!("echo local all all trust >/tmp/hba; {ask}")]);
    assert_eq!(crate::common::run(&mut docker).ok(), "1\n2");
}
