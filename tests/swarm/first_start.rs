//! From empty disks to one cluster.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{run, sh, throughout, until};
use crate::lab::{CURRENT, Lab, ROOT_PASSWORD, SECRET};

fn assert_one_cluster(lab: &Lab) {
    let tasks = lab.await_cluster(3);
    let origins: BTreeSet<_> =
        tasks.iter().map(|task| task.variable("wsrep_cluster_state_uuid")).collect();
    assert_eq!((origins.len(), lab.count("[starting]") > 0), (1, true));
    assert_eq!(lab.count("bootstrapping new group"), 1);
}

#[test]
#[ignore = "needs root and Docker"]
fn three_empty_replicas_form_one_cluster_and_run_the_init_scripts_once() {
    let lab = Lab::swarm(3);
    lab.file("init/1.sql", "CREATE TABLE marks (id INT AUTO_INCREMENT PRIMARY KEY, mark TEXT) ENGINE=MyISAM; INSERT marks (mark) VALUES ('sql')");
    lab.file(
        "init/2.sh",
        "docker_process_sql <<<\"INSERT marks (mark) VALUES ('sourced in $MYSQL_DATABASE')\"",
    );
    let script = "#!/bin/sh\nMYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot \"$MARIADB_DATABASE\" -e \"INSERT marks (mark) VALUES ('run')\"";
    sh(r#"chmod +x "$1""#, &[&lab.file("init/3.sh", script)]);
    sh(r#"gzip "$1""#, &[&lab.file("init/4.sql", "INSERT marks (mark) VALUES ('gz')")]);
    let config = lab.file("own.cnf", "\u{feff}[mysqld]\r\nmax_connections=77\r\nwsrep_provider_options=gcache.size=64M\r\ninnodb_flush_log_at_trx_commit=2\r\n\
        log-bin=/var/lib/mysql/mysql-bin");
    lab.deploy(json!({
        "command": ["--wait-timeout=4321"],
        "environment": {"MYSQL_DATABASE": "my`app_1", "MARIADB_USER": "o'hara", "MYSQL_PASSWORD": "app\\pass'"},
        "volumes": [format!("{}/files/init:/docker-entrypoint-initdb.d", lab.dir.display()), format!("{config}:/etc/mysql/conf.d/own.cnf")],
    }));
    let mut command_lines = String::new();
    until("the cluster forms", || {
        let tasks = lab.tasks();
        command_lines.extend(tasks.iter().map(|task| task.command_lines()));
        tasks.iter().any(|task| task.is_settled(3))
    });
    assert_one_cluster(&lab);

    for task in lab.tasks() {
        let marks =
            task.sql_as("o'hara", "app\\pass'", "SELECT mark FROM `my``app_1`.marks ORDER BY id");
        assert_eq!(marks.unwrap(), "sql\nsourced in my`app_1\nrun\ngz");
        let settings = "SELECT @@max_connections, @@global.wait_timeout, @@innodb_flush_log_at_trx_commit, @@sync_binlog";
        assert_eq!(task.sql(settings), "77\t4321\t1\t1");
        assert!(task.sql("SELECT @@log_bin_basename").contains("/slotinit.seats/"));
        assert!(task.sql("SELECT @@wsrep_provider_options").contains("gcache.size = 64M"));
        assert_ne!(task.sql("SELECT CONVERT_TZ(NOW(), 'UTC', 'Asia/Tokyo')"), "NULL");
        assert!(task.sql_as("root", "", "DO 1").unwrap_err().contains("Access denied"));
        assert!(lab.slotinit(&task, "health").ok().contains("[serving]"));
    }
    // A write on one member shows at once on the next, and none can stay on one alone.
    let [one, other] = [1, 2].map(|node| lab.task_on(node));
    one.sql("INSERT `my``app_1`.marks (mark) VALUES ('late')");
    assert_eq!(other.sql("SELECT COUNT(*) FROM `my``app_1`.marks"), "5");
    assert!(one.try_sql("CREATE TABLE `my``app_1`.local (id INT) ENGINE=MyISAM").is_err());
    assert!(one.try_sql("SET wsrep_on=OFF; DELETE FROM `my``app_1`.marks").is_err());
    // A statement that fails on all members costs none of them its place.
    assert!(one.try_sql("CREATE USER 'o''hara' IDENTIFIED BY 'hunter2'").is_err());
    until("the others have logged it", || lab.count("Operation CREATE USER failed") >= 2);
    lab.await_cluster(3);

    let log = lab.log();
    assert_eq!(
        (lab.count("init script: /docker-entrypoint-initdb.d/1.sql"), lab.full_copies()),
        (1, 2)
    );
    // This fails if MariaDB changes its transfer script so that `transfer.bash` has no effect.
    assert_eq!(lab.count("the donor connects as soon as the joiner listens"), 2);
    assert_eq!(lab.count("the copy is on disk"), 2);
    assert!(log.contains("own.cnf, line 4: --innodb-flush-log-at-trx-commit could lose"));
    for secret in [SECRET, &ROOT_PASSWORD[..7], "app\\pass", "Aa1-", "hunter2"] {
        assert!(!log.contains(secret) && !command_lines.contains(secret), "{secret} shows");
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn long_ten_first_starts_together_or_in_any_order() {
    let lab = Lab::swarm(3);
    let orders = [[3, 2, 1], [1, 2, 3], [2, 1, 3], [3, 1, 2], [2, 3, 1], [1, 3, 2]];
    for round in 0..10 {
        let gates = lab.file(&format!("gates{round}/none"), "").replace("/none", "");
        let hold = "until [ -e /gates/$SLOT ]; do sleep 0.2; done; exec slotinit -- mariadbd";
        let held = json!({"entrypoint": ["sh", "-c", hold], "environment": {"SLOT": "{{.Task.Slot}}"}, "volumes": [format!("{gates}:/gates")]});
        lab.deploy(if round < orders.len() { held } else { json!({}) });
        for (place, slot) in orders.get(round).into_iter().flatten().enumerate() {
            lab.file(&format!("gates{round}/{slot}"), "");
            if place < 2 {
                until("the task is healthy", || lab.slot(*slot).is_healthy());
                throughout(if round == 0 { 120 } else { 3 }, "nothing bootstraps", || {
                    lab.no_engine_runs()
                });
            }
        }
        lab.await_cluster(3);
        assert_eq!(lab.count("bootstrapping new group"), round + 1);
        lab.remove_stack();
        lab.numbers().for_each(|node| lab.wipe(node));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn long_one_task_of_three_waits_and_a_missing_root_password_needs_no_clean_up() {
    let lab = Lab::swarm(3);
    lab.numbers().for_each(|node| lab.label(node, false));
    lab.deploy(json!({"deploy": {"replicas": 1}}));
    lab.update("--env-rm MARIADB_ROOT_PASSWORD_FILE --replicas 3");
    lab.label(1, true);
    let absent: Vec<String> =
        (1..=3).filter(|slot| *slot != lab.task_on(1).slot).map(|slot| slot.to_string()).collect();
    until("the log says what is missing", || {
        lab.log().contains(&format!("waits for slot {}", absent.join(", ")))
    });
    throughout(20, "nothing bootstraps", || lab.no_engine_runs());

    [2, 3].into_iter().for_each(|node| lab.label(node, true));
    until("the start fails", || lab.log().contains("the first start needs a root password"));
    lab.deploy(json!({}));
    until("no update is under way", || lab.update_state() != "updating");
    lab.await_cluster(3);
    lab.write().audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_without_dns_nothing_bootstraps() {
    let lab = Lab::swarm(3);
    lab.deploy(json!({"environment": {"SLOTINIT_PEERS": "tasks.nowhere"}}));
    for node in lab.numbers() {
        let reason = lab.await_reason(node, "await-slots");
        assert!(
            reason.contains("DNS gives no address for tasks.nowhere")
                && reason.contains("overlay network"),
            "{reason}"
        );
    }
    throughout(120, "nothing bootstraps", || lab.no_engine_runs());
    assert!(lab.count("DNS gives no address") > 9, "the log repeats the reason");

    lab.remove_stack();
    lab.deploy(json!({"deploy": {"endpoint_mode": "dnsrr", "replicas": 0}}));
    lab.update("--network-rm galera_db --replicas 3");
    lab.numbers().for_each(|node| {
        assert!(lab.await_reason(node, "await-slots").contains("overlay network"))
    });
    throughout(20, "nothing bootstraps without a network", || lab.no_engine_runs());
}

#[test]
#[ignore = "needs root and Docker"]
fn a_bad_setting_ends_the_start_and_the_stop_signal_ends_any_phase() {
    let lab = Lab::with_images(1, crate::lab::Images::Engine("galera"));
    let secret = lab.file("secret", SECRET);
    let line = |options: &str, command: &str| {
        format!(
            "run --network none -v {secret}:/run/secrets/slotinit -e SLOTINIT_TASK=db.1.x -e SLOTINIT_BOOTSTRAP_EXPECT=1 \
             -e MARIADB_ROOT_PASSWORD=x -e SLOTINIT_STORAGE=ephemeral {options} {CURRENT} {command}"
        )
    };
    let start = |options: &str, command: &str| {
        run(lab.client(1).args(line(options, command).split_whitespace()))
    };
    start("-e SLOTINIT_SLOT={{.Task.Slot}}", "")
        .fails(78, "SLOTINIT_SLOT=\"{{.Task.Slot}}\": this template was not expanded");
    start("-e SLOTINIT_SECRET_FILE=/absent", "")
        .fails(78, "SLOTINIT_SECRET_FILE: cannot use /absent");
    start("-e SLOTINIT_STORAGE=auto", "").fails(78, "/var/lib/mysql is an anonymous volume");
    start("--cap-drop KILL --cap-drop FOWNER", "").fails(78, "`cap_add: [FOWNER, KILL]`");
    start("-v data:/var/lib/mysql:ro", "")
        .fails(74, "SLOTINIT_VOLUME: cannot use /var/lib/mysql: ");
    start("", "--wsrep-new-cluster").fails(78, "remove the mariadbd option --wsrep-new-cluster");
    start("", "mariadbd --max-conections=9").fails(78, "unknown variable 'max-conections'");
    start("", "sh -c mariadbd").fails(78, "cannot guard the command \"sh\"");
    for (line, words) in [
        ("wsrep_cluster_address=gcomm://a,b", "remove the mariadbd option --wsrep-cluster-address"),
        ("bind-address = 127.0.0.1", "remove the mariadbd option --bind-address"),
        ("innodb_additional_mem_pool_size=2M", "mariadbd rejects its options"),
    ] {
        let config = lab.file("old.cnf", &format!("[mysqld]\n{line}\n"));
        start(&format!("-v {config}:/etc/mysql/conf.d/old.cnf"), "")
            .fails(78, &format!("/etc/mysql/conf.d/old.cnf, line 2: {words}"));
    }
    lab.file("early/2.sql", "DO 1");
    let early = lab.file("early/1.sh", "exit 0").replace("/1.sh", "");
    start(&format!("-v {early}:/docker-entrypoint-initdb.d"), "").fails(78, "ran 'exit' before");
    let broken = lab.file("broken.sql", "SELECT nonsense");
    start(&format!("-v {broken}:/docker-entrypoint-initdb.d/1.sql"), "")
        .fails(78, "an init script failed");
    assert!(start("", "--version").ok().contains("MariaDB"));
    assert_eq!(lab.docker(1, &format!("run --network none {CURRENT} echo plain")).ok(), "plain");

    let endless = lab.file("endless.sh", "trap '' TERM; while :; do sleep 1; done");
    let in_script = format!("-v {endless}:/docker-entrypoint-initdb.d/1.sh");
    for (options, phase) in [
        ("-e SLOTINIT_BOOTSTRAP=never", "[bootstrap-forbidden]"),
        (&in_script, "init script"),
        ("", "[serving]"),
    ] {
        let container = start(&format!("--detach {options}"), "").ok();
        let task = lab.slot(1);
        until(phase, || lab.log_of(&task).contains(phase));
        task.signal(Signal::SIGTERM);
        assert_eq!(lab.docker(1, &format!("wait {container}")).ok(), "0", "{phase}");
    }
}
