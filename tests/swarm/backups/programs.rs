//! Backups of what is no built-in engine, and the example.

use serde_json::json;

use super::{Kind, Repository, await_first_test, destroy};
use crate::common::{sh, until};
use crate::lab::{Images, Lab, SECRET};

/// Each transaction moves money between two rows, so a copy that mixes two moments has another sum.
const BANK: &str = r#"
import sqlite3, time
bank = sqlite3.connect("/data/bank.db")
bank.execute("PRAGMA journal_mode = WAL")
bank.execute("CREATE TABLE IF NOT EXISTS accounts AS WITH RECURSIVE n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n LIMIT 2000) SELECT id, 0 AS money, zeroblob(2000) FROM n")
print("opened with", *bank.execute("SELECT sum(money), max(money) > 0 FROM accounts").fetchone(), *bank.execute("PRAGMA integrity_check").fetchone(), flush=True)
while True:
    with bank:
        bank.execute("UPDATE accounts SET money = money + 1 WHERE rowid = 1")
        bank.execute("UPDATE accounts SET money = money - 1 WHERE rowid = 2000")
    time.sleep(0.01)
"#;

pub fn single() {
    let lab = Lab::with_images(1, Images::Engine("python")).joined();
    let repository = Repository::new(&lab, Kind::Garage);
    lab.secret("slotinit", SECRET);
    let service = repository.added_to(json!({
        "image": "slotinit/python", "command": ["python3", "-c", BANK], "volumes": ["one_app:/data"],
        "environment": {"SLOTINIT_TASK": "{{.Task.Name}}", "SLOTINIT_DRIVER": "single", "SLOTINIT_STORAGE": "local", "SLOTINIT_VOLUME": "/data"},
        "deploy": {"endpoint_mode": "dnsrr", "restart_policy": {"delay": "1s"}},
    }));
    let mut stack =
        json!({"services": {"app": service}, "volumes": {"one_app": {"name": "one_app"}}});
    stack["secrets"]["slotinit_backup"] =
        json!({"external": true, "name": lab.secret_version("slotinit_backup")});
    lab.deploy_stack("one_app", &[], stack);
    await_first_test(&lab);
    let volume = lab.volume(1);
    let odd_files = r#"cd "$1"; mkdir -m 750 'a földer'; echo text >'a földer/"it"'; ln -s /nowhere link; chown -h 12:34 link a\ *"#;
    sh(odd_files, &[&volume]);
    let look =
        || sh(r#"cd "$1"; find link a\ * -printf '%p %m %U:%G %l %Ts\n'; cat a\ */*"#, &[&volume]);
    let files = look();
    lab.slotinit(&lab.task_on(1), "backup").ok();

    destroy(&lab);
    lab.await_reason(1, "backups-exist");
    lab.slotinit(&lab.task_on(1), "restore --yes").ok();
    until("the program has its data", || lab.count("opened with 0 1 ok") == 1);
    assert_eq!(look(), files);

    sh(r#"cd "$1"; rm link; touch later"#, &[&volume]);
    lab.slotinit(&lab.task_on(1), "restore --yes").ok();
    until("the program has its data", || lab.count("opened with 0 1 ok") == 2);
    assert!(!volume.join("later").exists() && lab.count("opened with") == 3);
    assert_eq!(sh(r#"find "$1" -path '*aside*' -name later | wc -l"#, &[&volume]), "1");
}

const RECIPE: &str = r#"
format = 1
data = "began"

[files]
"{{data}}/began" = "{{start}}"

[start]
default = ["python3", "-m", "http.server", "--directory", "{{data}}", "8080"]

[probes]
ready = { tcp = 8080 }

[actions]
backup = { run = ["sh", "-c", 'cat "$0/notes" || true', "{{data}}"] }
restore = { run = ["sh", "-c", 'cat >"$0/notes"', "{{data}}"] }
"#;

pub fn recipe() {
    let lab = Lab::with_images(3, Images::Engine("python")).joined();
    let repository = Repository::new(&lab, Kind::Folder);
    lab.file("backups/recipe.toml", RECIPE);
    crate::common::feed(lab.client(1).args(["secret", "create", "slotinit", "-"]), SECRET).ok();
    let app = repository.added_to(json!({
        "entrypoint": ["slotinit"], "command": ["--"], "hostname": "app-{{.Node.Hostname}}",
        "environment": {"SLOTINIT_DRIVER": "/backups/recipe.toml"}, "deploy": {"placement": {"max_replicas_per_node": 1}},
    }));
    let secrets = json!({"slotinit_backup": {"external": true, "name": lab.secret_version("slotinit_backup")}});
    lab.deploy_stack(
        "in-turn_app",
        &["in-turn/stack.yml"],
        json!({"services": {"app": app}, "secrets": secrets}),
    );
    await_first_test(&lab);
    let task = lab.task_on(1);
    until("it serves", || task.sees_synced(3));
    sh(r#"cd "$1"/*/*/data; printf 'one\0two' >notes"#, &[&lab.volume(1)]);
    lab.slotinit(&task, "backup").ok();

    destroy(&lab);
    lab.await_reason(2, "backups-exist");
    until("every task is in sight", || {
        lab.slotinit(&lab.task_on(2), "restore").err.contains("--yes")
    });
    lab.slotinit(&lab.task_on(2), "restore --yes").ok();
    assert_eq!(sh(r#"cat "$1"/*/*/data/notes"#, &[&lab.volume(2)]), "one\0two");
    until("three serve", || lab.task_on(2).sees_synced(3));
}

pub fn example() {
    let lab = Lab::with_images(1, Images::Engine("postgres"));
    lab.service.set("backup_db");
    assert!(lab.example("up", "backup").contains("3 of 3 members serve"));
    await_first_test(&lab);
    let task = lab.task_on(1);
    assert!(lab.slotinit(&task, "backup list").ok().contains("Last test restore: passed"));
    lab.slotinit(&task, "restore --yes").ok();
    until("three serve", || task.sees_synced(3));
}
