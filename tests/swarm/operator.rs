//! The cases that take a person, and the commands for them.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::{run, sh, throughout, until};
use crate::lab::{CURRENT, Lab, ROOT_PASSWORD};

/// Every name, owner, mode and byte below a folder, apart from the lease's claims.
fn fingerprint(folder: &Path) -> String {
    sh(
        r#"cd "$1"; each() { find . -name claims -prune -o "$@" | sort; }
           { each -printf '%p %U %m\n'; each -type f -print | xargs cat; } | sha256sum"#,
        &[&folder],
    )
}

/// Runs a script beside a MariaDB that slotinit knows nothing of, on `folder`. Returns its output.
pub fn by_hand(lab: &Lab, node: usize, folder: &Path, options: &str, sql: &str) -> String {
    let script = r#"
        chown mysql /data; install -d -o mysql /run/mysqld
        [ -d /data/mysql ] || mariadb-install-db --user=mysql --datadir=/data --auth-root-authentication-method=normal >&2
        mariadbd --user=mysql --datadir=/data $1 &
        until mariadb -e 'SELECT * FROM mysql.db' >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
        mariadb --batch --skip-column-names --default-character-set=utf8mb4 -e "$2"
        kill $!; wait"#;
    let mut docker = lab.client(node);
    docker.args([
        "run",
        "--rm",
        "--network",
        "none",
        "--entrypoint",
        "bash",
        "-v",
        &format!("{}:/data", folder.display()),
    ]);
    run(docker.args([CURRENT, "-ec", script, "bash", options, sql])).ok()
}

pub fn old_database() -> String {
    let password = ROOT_PASSWORD.replace('\\', "\\\\").replace('\'', "''");
    format!(
        "DROP USER root@'127.0.0.1'; DELETE FROM mysql.global_priv WHERE user = ''; GRANT ALL ON *.* TO root@'%' IDENTIFIED BY '{password}'; \
         CREATE DATABASE data; CREATE TABLE data.old (id INT PRIMARY KEY); INSERT data.old VALUES (1)"
    )
}

#[test]
#[ignore = "needs root and Docker"]
fn long_two_wait_for_the_member_that_wrote_alone_until_an_operator_gives_up_on_it() {
    let lab = Lab::galera(json!({}));
    let shared = lab.write().stop();
    [1, 2].into_iter().for_each(|node| lab.label(node, false));
    let last = lab.await_cluster(1).remove(0);
    last.sql("INSERT audit.writes VALUES (-1, 'only here')");
    lab.crash([3]);

    [1, 2].into_iter().for_each(|node| lab.label(node, true));
    for node in [1, 2] {
        until("it names the third", || {
            lab.await_reason(node, "missing").contains("Waiting for db-node3")
        });
    }
    let task = lab.task_on(1);
    let table = lab.slotinit(&task, "status").ok();
    assert!(
        table.contains("NOT SERVING")
            && table.lines().any(|row| row.starts_with("db-node3") && row.contains("absent")),
        "{table}"
    );
    lab.slotinit(&task, "recover --without db-node3").fails(1, "Add --yes");
    lab.slotinit(&task, "recover --without db-node9 --yes").fails(1, "no seat is named db-node9");
    throughout(20, "the two wait", || lab.no_engine_runs());
    lab.slotinit(&task, "recover --without db-node3 --yes").ok();
    lab.await_cluster(2);
    // The cluster passes the absent member's position, so positions alone would hide the fork.
    (2..30).for_each(|id| {
        drop(task.sql(&format!("INSERT audit.writes VALUES (1000000 + {id}, 'after')")))
    });

    lab.boot(3);
    lab.await_cluster(3);
    assert_eq!(lab.task_on(3).sql("SELECT COUNT(*) FROM audit.writes WHERE id = -1"), "0");
    let aside = sh(r#"echo "$1"/slotinit.aside/*/data"#, &[&lab.volume(3)]);
    assert_eq!(
        by_hand(
            &lab,
            3,
            aside.as_ref(),
            "--skip-grant-tables",
            "SELECT noise FROM audit.writes WHERE id = -1"
        ),
        "only here"
    );
    lab.audit(&shared);

    let returned = lab.task_on(3);
    let status: Value =
        serde_json::from_str(&lab.slotinit(&returned, "status --json").ok()).unwrap();
    assert_eq!(status["reason"], returned.status().unwrap()["reason"]);
    assert!(
        lab.slotinit(&task, "status")
            .ok()
            .lines()
            .any(|row| row.contains("SET ASIDE") && row.contains("MiB"))
    );
    lab.slotinit(&returned, "prune").fails(1, "Add --yes");
    assert!(Path::new(&aside).exists());
    lab.slotinit(&returned, "prune --yes").ok();
    assert!(!Path::new(&aside).exists());
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_volume_from_another_cluster_is_refused_and_stays_as_it_was() {
    let lab = Lab::swarm(3);
    [1, 2].into_iter().for_each(|node| lab.label(node, false));
    lab.deploy(
        json!({"environment": {"SLOTINIT_BOOTSTRAP_EXPECT": "1"}, "deploy": {"replicas": 1}}),
    );
    lab.await_cluster(1);
    lab.remove_stack();
    let before = fingerprint(&lab.volume(3));

    lab.numbers().for_each(|node| lab.label(node, node != 3));
    lab.deploy(
        json!({"environment": {"SLOTINIT_BOOTSTRAP_EXPECT": "2"}, "deploy": {"replicas": 2}}),
    );
    lab.await_cluster(2);
    lab.label(3, true);
    lab.scale(3);
    lab.await_reason(3, "foreign");
    let stranger = lab.task_on(3);
    throughout(10, "it stays \"starting\"", || !stranger.is_healthy());
    assert_eq!(fingerprint(&lab.volume(3)), before);

    lab.slotinit(&stranger, "discard").fails(1, "Add --yes");
    assert_eq!(fingerprint(&lab.volume(3)), before);
    lab.slotinit(&stranger, "discard --yes").ok();
    lab.await_cluster(3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_standalone_server_is_adopted() {
    let lab = Lab::swarm(3);
    by_hand(&lab, 2, &lab.volume(2), "", &old_database());
    let before = fingerprint(&lab.volume(2).join("data"));
    lab.deploy(json!({"command": ["--skip-name-resolve"]}));
    lab.numbers()
        .for_each(|node| assert!(lab.await_reason(node, "unadopted").contains("db-node2")));
    throughout(5, "nothing bootstraps", || lab.no_engine_runs());
    assert_eq!(fingerprint(&lab.volume(2).join("data")), before);

    lab.slotinit(&lab.task_on(1), "adopt").ok();
    lab.await_cluster(3)
        .iter()
        .for_each(|task| assert_eq!(task.sql("SELECT id FROM data.old"), "1"));
    assert_eq!(sh(r#"ls "$1""#, &[&lab.volume(2)]), "slotinit.seats");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_galera_cluster_in_both_layouts_is_adopted_from_its_freshest_volume() {
    let lab = Lab::swarm(3);
    let galera = "--wsrep-on=ON --wsrep-provider=/usr/lib/galera/libgalera_smm.so --binlog-format=ROW \
                  --wsrep-cluster-address=gcomm:// --wsrep-node-address=127.0.0.1";
    let freshest = lab.volume(3).join("data");
    std::fs::create_dir(&freshest).unwrap();
    by_hand(&lab, 3, &freshest, galera, &old_database());
    sh(
        r#"cp -a "$1/." "$2"; mkdir "$3/mariadb"; cp -a "$1" "$3/mariadb""#,
        &[&freshest, &lab.volume(1), &lab.volume(2)],
    );
    by_hand(&lab, 3, &freshest, galera, "INSERT data.old VALUES (2)");
    // Bitnami's server runs as user 1001.
    sh(r#"chown -R 1001:0 "$1" "$2""#, &[&lab.volume(2), &lab.volume(3)]);

    lab.deploy(json!({"command": ["--skip-name-resolve"]}));
    until("all three are seen", || {
        lab.task_on(1).status().is_some_and(|status| status["members"][2]["name"].is_string())
    });
    lab.slotinit(&lab.task_on(1), "adopt").ok();
    until("the move has begun", || lab.count("[adopting]") == 3);
    lab.crash(1..=3);
    lab.numbers().for_each(|node| lab.boot(node));
    until("the cluster is up", || {
        // An order that no record holds yet dies with its task.
        let task = lab.task_on(1);
        if task.reason().is_some_and(|reason| reason.starts_with("[unadopted]")) {
            lab.slotinit(&task, "adopt");
        }
        task.is_settled(3)
    });
    lab.await_cluster(3)
        .iter()
        .for_each(|task| assert_eq!(task.sql("SELECT id FROM data.old"), "1\n2"));
    assert_eq!(lab.count("the data is set aside"), 2);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_data_without_a_position_blocks_a_recovery_until_an_operator_gives_up_on_it() {
    let lab = Lab::galera(json!({}));
    let acknowledged = lab.write().stop();
    // Data that never ran under Galera gives the zero UUID.
    let (data, other) = (lab.volume(1).join("slotinit.seats/db-node1/data"), lab.dir.join("other"));
    by_hand(&lab, 1, &other, "", "DO 1");
    lab.crash(1..=3);
    sh(r#"rm -r "$1"; mv "$2" "$1""#, &[&data, &other]);

    lab.numbers().for_each(|node| lab.boot(node));
    lab.await_reason(1, "unusable");
    assert!(lab.slotinit(&lab.task_on(1), "status").out.contains("finds no position"));
    assert!(lab.await_reason(2, "blocked").contains("recover --without db-node1"));
    lab.slotinit(&lab.task_on(2), "recover --without db-node1 --yes").ok();
    until("the others serve", || lab.task_on(2).cluster_size() == Some(2));
    lab.slotinit(&lab.task_on(1), "discard --yes").ok();
    lab.await_cluster(3);
    lab.audit(&acknowledged);
}
