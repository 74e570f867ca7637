//! Coming to slotinit with data or scripts. Galera has scenarios of its own for these.
//!
//! A client's script takes two more words here. `standalone` runs a plain server on the volume and
//! writes the key `adopted`, and `stranger` reads without a login.

use serde_json::json;

use super::cluster::{Cluster, Engine};
use crate::common::{sh, until};
use crate::lab::{Lab, ROOT_PASSWORD, SECRET, project};

pub fn each_has(cluster: &Cluster, key: &str) {
    for task in cluster.audit(3) {
        assert!(cluster.client(&task, "keys").ok().lines().any(|line| line == key), "{task:?}");
    }
}

/// Leaves a plain server's data on a node's volume.
pub fn standalone(cluster: &Cluster, node: usize) {
    let engine = cluster.engine;
    let stack =
        project().join("examples").join(engine.service.trim_end_matches("_db")).join("stack.yml");
    let folder = sh(r#"sed -n 's/.*"db:\(.*\)".*/\1/p' "$1""#, &[&stack]);
    let (password, script) = (cluster.file("password", ROOT_PASSWORD), cluster.script());
    let mounts = format!(
        "-v {}:{folder} -v {} -v {password}:/run/secrets/db_root",
        engine.service,
        cluster.mount()
    );
    cluster
        .docker(
            node,
            &format!(
                "run --rm --network none {mounts} --entrypoint {script} {} standalone",
                cluster.image()
            ),
        )
        .ok();
}

pub fn adoption_and_new_secret(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    standalone(&cluster, 2);
    cluster.deploy(json!({}));
    cluster.await_reason(2, "unadopted");
    cluster.slotinit(&cluster.task_on(2), "adopt").ok();
    each_has(&cluster, "adopted");
    let refused = cluster.client(&cluster.primary(), "stranger");
    let said = format!("{}{}", refused.out, refused.err).to_lowercase();
    assert!(
        refused.code != 0 && (said.contains("authentication") || said.contains("user name")),
        "{said}"
    );

    let new = "the cluster's second secret";
    for secrets in [format!("{SECRET}\n{new}"), format!("{new}\n{SECRET}"), new.into()] {
        cluster.secret("slotinit", &secrets);
        cluster.roll(|| cluster.deploy(json!({})));
    }
    // Only a member that can still log in admits another.
    cluster.crash([3]);
    cluster.wipe(3);
    cluster.boot(3);
    each_has(&cluster, "adopted");
}

pub fn example(engine: Engine) {
    let lab = Lab::new(1, |_| {});
    lab.service.set(engine.service);
    let said = lab.example("up", engine.image);
    assert!(said.contains("3 of 3 members serve"), "{said}");
    if let Some(connect) = said.lines().find(|line| line.contains("docker exec")) {
        let (question, words, times) = match engine.image {
            "valkey" => ("SET a b", "OK", 1),
            "postgres" => ("SELECT state FROM pg_stat_replication", "streaming", 2),
            _ => ("", ": RabbitMQ 4", 3),
        };
        let script = format!("export DOCKER_HOST=$1; {} <<<$2", connect.replace(" -it ", " -i "));
        let answer = sh(&script, &[&lab.docker_host(1), &question]);
        assert_eq!(answer.matches(words).count(), times, "{answer}");
    }
    lab.remove_stack();
    assert!(lab.example("up", engine.image).contains("3 of 3 members serve"));
}

pub fn mongodb_init_scripts(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.file(
        "init/1.sh",
        r#"/clients/mongodb seed "$MONGO_INITDB_DATABASE-$MONGO_INITDB_ROOT_USERNAME""#,
    );
    let script = cluster.file("init/2.js", "db.writes.insertOne({_id: 'js'})");
    cluster.deploy(json!({
        "environment": {"MONGO_INITDB_DATABASE": "shop"},
        "volumes": [format!("{}/files/init:/docker-entrypoint-initdb.d", cluster.dir.display())],
    }));
    until("the first start fails", || cluster.count("it needs mongosh") > 0);
    std::fs::remove_file(script).unwrap();
    each_has(&cluster, "shop-root");
    assert_eq!(
        cluster.count("init script: /docker-entrypoint-initdb.d/1.sh"),
        cluster.count("it needs mongosh") + 1
    );
}

/// The table would be there already if the failed first attempt had left anything.
pub fn postgres_init_scripts(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    cluster.file("init/1.sql", "CREATE TABLE writes AS SELECT 'sql'::text AS key;");
    cluster.file("init/2.sql", "INSERT INTO writes VALUES ('packed');");
    sh(r#"gzip "$1/files/init/2.sql""#, &[&cluster.dir]);
    let insert = r#"docker_process_sql <<<"INSERT INTO writes VALUES ('$POSTGRES_USER')""#;
    cluster.file("init/3.sh", insert);
    let broken = cluster.file("init/4.sql", "SELECT * FROM nowhere;");
    cluster.deploy(json!({
        "volumes": [format!("{}/files/init:/docker-entrypoint-initdb.d", cluster.dir.display())],
    }));
    until("the first start fails", || cluster.count("4.sql:1: ERROR") > 0);
    std::fs::remove_file(broken).unwrap();
    for task in cluster.audit(3) {
        let keys = cluster.client(&task, "keys").ok();
        for key in ["sql", "packed", "postgres"] {
            assert_eq!(keys.lines().filter(|line| *line == key).count(), 1, "{key} in {task:?}");
        }
    }
}
