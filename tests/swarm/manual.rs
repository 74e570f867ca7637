//! The manual's commands, read from its pages, that no other scenario runs.

use std::process::Command;

use serde_json::json;

use crate::common::{Ran, run, sh, until};
use crate::conformance::{Cluster, ETCD};
use crate::lab::{Images, Lab, Task, project};

/// The command that begins with these words, up to the end of its quote or line.
fn quoted(page: &str, start: &str) -> String {
    let text = std::fs::read_to_string(project().join(format!("docs/{page}.md"))).unwrap();
    let text = text.replace("\\\n", "");
    let rest = &text[text.find(start).unwrap_or_else(|| panic!("{page} lacks {start}"))..];
    rest.split(['`', '\n']).next().unwrap().into()
}

fn shell(lab: &Lab, task: &Task, line: &str) -> Ran {
    let mut bash = Command::new("bash");
    bash.args(["-c", &line.replace("CONTAINER", &task.container)]).current_dir(&lab.dir);
    run(bash.env("DOCKER_HOST", lab.docker_host(task.node)))
}

fn inside(lab: &Lab, task: &Task, line: &str) -> Ran {
    run(lab.client(task.node).args(["exec", &task.container, "sh", "-c", line]))
}

#[test]
#[ignore = "needs root and Docker"]
fn long_etcdctl_writes_and_the_status_follows_a_scale_up() {
    let cluster = Cluster::running(ETCD, 4);
    let task = cluster.primary();
    let login = r#"export ETCDCTL_PASSWORD="$(tr -d '\r\n' </run/secrets/db_root)""#;
    let put = quoted("etcd", "etcdctl --endpoints");
    assert_eq!(inside(&cluster, &task, &format!("{login}; {put}")).ok(), "OK");

    inside(&cluster, &task, "slotinit status --watch >/tmp/watched 2>&1 &").ok();
    let has_shown = |words| inside(&cluster, &task, "cat /tmp/watched").out.contains(words);
    until("it shows three", || has_shown("3 of 3 members serve"));
    until("Swarm takes the change", || {
        cluster.docker(1, "service scale --detach etcd_db=4").code == 0
    });
    until("it shows four", || has_shown("4 of 4 members serve"));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_zookeepers_recipe_is_checked_and_run() {
    let lab = Lab::with_images(1, Images::Engine("zookeeper"));
    lab.service.set("zookeeper_db");
    assert!(lab.example("up", "zookeeper").contains("3 of 3 members serve"));
    sh(r#"cp "$1/examples/zookeeper/recipe.toml" "$2""#, &[&project(), &lab.dir]);
    let check = quoted("recipes", "docker run --rm --entrypoint slotinit");
    let check = check.replace("IMAGE", "-e ZOOKEEPER_PASSWORD=any slotinit/zookeeper");
    let checked = shell(&lab, &lab.task_on(1), &check);
    assert!(checked.code == 1 && checked.out.contains("zoo.cfg"), "{checked:?}");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_other_galera_examples_come_up() {
    let lab = Lab::swarm(3).with_gluster();
    for (name, service) in
        [("galera-global", "galera-global_db"), ("galera-shared", "galera-shared_db")]
    {
        lab.service.set(service);
        assert!(lab.example("up", name).contains("3 of 3 members serve"), "{name}");
        lab.remove_stack();
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn long_rows_come_out_of_data_that_was_set_aside() {
    let lab = Lab::galera(json!({"environment": {"MARIADB_ALLOW_UNSAFE": "yes"}}));
    let task = lab.task_on(2);
    task.sql("SET wsrep_on=OFF; CREATE DATABASE only_here; CREATE TABLE only_here.t AS SELECT 'rare' AS word");
    lab.slotinit(&task, "discard --yes").ok();
    until("it has a new copy", || {
        task.try_sql("SHOW DATABASES LIKE 'only_here'").is_ok_and(|it| it.is_empty())
    });

    let name = inside(&lab, &task, "ls /var/lib/mysql/slotinit.aside").ok();
    let dump = quoted("set-aside", "docker exec CONTAINER slotinit read-aside NAME");
    let dump = dump.replace("NAME", &name).replace("shop >shop.sql", "only_here");
    assert!(shell(&lab, &task, &dump).ok().contains("'rare'"));
}
