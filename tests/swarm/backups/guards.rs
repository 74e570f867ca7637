//! What goes wrong: the repository, its objects, the key, and the processes themselves.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{Kind, Protected, destroy, metric, next_second, now, typed};
use crate::common::{get, sh, throughout, until};
use crate::conformance::Engine;
use crate::lab::Task;

pub fn failing_repository(engine: Engine) {
    let cluster = Protected::new(engine, Kind::GarageWithTls);
    let repository = &cluster.repository;
    repository.litter(engine.service, 1100);
    repository.refuse_every(4);
    cluster.start();
    cluster.make_orders();

    repository.refuse_every(1);
    until("the failure shows", || metric(&cluster, "failing") == Some(1));
    assert!(cluster.slotinit(&cluster.task_on(1), "status").out.contains("SlowDown"));
    cluster.order(2);
    cluster.roll(|| cluster.update("--force"));
    repository.refuse_every(4);
    cluster.await_shipped();
    until("the failure is over", || metric(&cluster, "failing") == Some(0));

    let safe = cluster.acknowledged();
    cluster.await_shipped();
    repository.refuse_every(1);
    destroy(&cluster);
    cluster.await_reason(1, "repository-fails");
    assert!(cluster.slotinit(&cluster.task_on(1), "status").out.contains("SlowDown"));
    repository.refuse_every(4);
    cluster.await_reason(1, "backups-exist");
    cluster.slotinit(&cluster.task_on(1), "restore --yes").ok();
    cluster.await_members_with(&safe);
    assert_eq!(cluster.orders(), "1 2");
    assert!(
        repository.gateway_said("refused") > 10 && repository.gateway_said("a further page") > 0
    );
    cluster.assert_no_secret_was_shown();
}

pub fn killed(engine: Engine) {
    let cluster = Protected::running(engine, Kind::Folder);
    cluster.make_orders();
    cluster.query("CREATE TABLE ballast AS SELECT md5(n::text) || md5((-n)::text) FROM generate_series(1, 1000000) n");
    cluster.audit(3);
    let count = |name: &str| {
        sh(r#"find "$1" -name "$2""#, &[&cluster.repository.folder, &name]).lines().count()
    };
    let begin = |task: &Task, line: &str| {
        cluster
            .docker(task.node, &format!("exec --detach {} slotinit {line}", task.container))
            .ok();
    };
    let kill = |task: &Task| {
        task.signal(Signal::SIGKILL);
        until("it is gone", || !cluster.tasks().contains(task));
    };

    let (taker, parts) = (cluster.keeper(), count("000001.age"));
    begin(&taker, "backup");
    until("a part is stored", || count("000001.age") > parts);
    kill(&taker);
    cluster.audit(3);
    assert_eq!(
        (count("manifest.json"), cluster.listing()["backups"].as_array().unwrap().len()),
        (1, 1)
    );

    let time = next_second();
    next_second();
    cluster.order(2);
    let line = format!("restore --to {} --yes", typed(time));
    let task = cluster.task_on(2);
    begin(&task, &line);
    until("it fetches", || {
        !sh(r#"find "$1" -path '*/restoring/*' -print -quit"#, &[&cluster.volume(2)]).is_empty()
    });
    kill(&task);
    cluster.audit(3);
    assert_eq!(cluster.orders(), "1 2");

    // Once one member has set its data aside, no member may serve the old data alone.
    begin(&cluster.task_on(2), &line);
    until("data is set aside", || cluster.count("is set aside") > 0);
    cluster.crash(1..=3);
    (1..=3).for_each(|node| cluster.boot(node));
    until("the restore is run again", || cluster.slotinit(&cluster.task_on(3), &line).code == 0);
    cluster.await_synced(3);
    assert_eq!(cluster.orders(), "1");
    cluster.await_writes();
}

pub fn refusals(engine: Engine) {
    let cluster = Protected::running(engine, Kind::Folder);
    cluster.make_orders();
    cluster.await_shipped();
    let restore =
        |options: &str| cluster.slotinit(&cluster.task_on(1), &format!("restore {options}--yes"));
    for time in [now() - 3600, now() + 3600] {
        restore(&format!("--to {} ", typed(time))).fails(1, "Nothing has changed");
    }

    let folder = cluster.repository.folder.join(engine.service);
    for (objects, harm) in [
        ("full/*/000001.age", "truncate --size -100"),
        ("full/*/manifest.json", "sed -i s/ended.:.2/ended\\\":\\\"1/"),
        ("log/*", "truncate --size +1"),
    ] {
        let each = |command: &str| {
            sh(&format!(r#"for object in "$1"/*/{objects}; do {command}; done"#), &[&folder])
        };
        each(&format!(r#"cp "$object" "$1/${{object##*/}}"; {harm} "$object""#));
        let said = restore("");
        said.fails(1, "cut short or altered");
        each(r#"mv "$1/${object##*/}" "$object" 2>/dev/null || true"#);
    }

    sh(r#"truncate --size -1 "$1"/*/full/*/000001.age"#, &[&folder]);
    cluster.slotinit(&cluster.keeper(), "backup test").fails(1, "cut short or altered");
    let first = cluster.listing()["backups"][0]["path"].clone();
    cluster.slotinit(&cluster.keeper(), "backup").ok();
    get("the next backup is tested at once", || {
        let listing = cluster.listing();
        (listing["last_test"]["passed"] == true && listing["last_test"]["backup"] != first)
            .then_some(())
    });
    until("the metric follows", || metric(&cluster, "test_passed") == Some(1));

    // A replay of this would write to the member's own files.
    cluster
        .tasks()
        .iter()
        .for_each(|task| drop(cluster.shell(task, "install -d -o postgres /tmp/far").ok()));
    cluster.query("CREATE TABLESPACE far LOCATION '/tmp/far'");
    until("the failure shows", || metric(&cluster, "failing") == Some(1));
    restore("").fails(1, "the tablespace in /tmp/far");

    let other = cluster.slotinit(&cluster.task_on(1), "backup key").ok();
    cluster.secret("slotinit_backup", &other);
    cluster.remove_stack();
    cluster.assert_never_said("is set aside");
    cluster.numbers().for_each(|node| cluster.wipe(node));
    cluster.deploy(cluster.repository.added_to(json!({})));
    cluster.await_reason(1, "backups-exist");
    restore("").fails(1, "was made with another key");
    throughout(3, "no engine starts", || {
        cluster.tasks().iter().all(|task| task.process("postgres").is_none())
    });

    until("an empty cluster is asked for", || {
        cluster.slotinit(&cluster.task_on(1), "bootstrap --yes").code == 0
    });
    cluster.await_synced(3);
    cluster.await_writes();
}
