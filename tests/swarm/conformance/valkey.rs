//! The scenarios of Valkey.

mod lone;

use nix::sys::signal::Signal;
use serde_json::json;

use super::elected::{server_of, standbys};
use super::{Cluster, Engine, VALKEY};
use crate::common::{sh, until};
use crate::lab::Task;
pub use lone::{modules, old_data, own_files};

suite!(VALKEY => a_first_start_and_a_full_outage, a_staggered_start_an_update_and_a_lost_primary,
    empty_and_old_disks, long_three_new_disks_and_three_to_five_to_three_to_five);
scenarios!(VALKEY =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_a_hung_primary_and_a_full_disk = super::faults::hang_full_disk_and_hasty_discard,
    long_a_damaged_primary_decides_nothing = super::elected::damaged_primary,
    long_an_unconfirmed_write_is_kept_and_any_majority_returns = super::elected::unconfirmed_write_and_any_majority,
    long_sentinels_volumes_are_moved = super::elected::move_from_the_release,
    long_every_port_waits_for_a_majority_and_real_clients_work = clients,
    long_a_stop_just_after_a_copy_needs_no_kill = stop_after_a_copy,
    long_the_users_own_files = own_files,
    long_a_plain_servers_data = old_data,
);
scenarios!(VALKEY.newest() =>
    long_the_newest_with_the_users_own_files = own_files,
    long_the_newest_with_a_hardened_file = hardened_file,
);

/// The file has the only password, limits the clients, and disables a command that the members need.
pub fn hardened_file(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let password = crate::lab::ROOT_PASSWORD.replace('\'', r"\'");
    let lines = [
        "bind 127.0.0.1",
        "appendonly no",
        "dir ./",
        &format!("requirepass '{password}'"),
        "user default on nopass ~* &* +@all -flushall",
        r#"rename-command CONFIG """#,
    ];
    let file = cluster.file("own.conf", &lines.join("\r\n"));
    cluster.deploy(json!({
        "command": ["own.conf"],
        "environment": {"VALKEY_PASSWORD_FILE": "", "ALLOW_EMPTY_PASSWORD": "yes"},
        "volumes": [format!("{file}:/own.conf")],
    }));
    for task in cluster.audit(3) {
        assert_ne!(cluster.client(&task, "stranger").code, 0);
        assert!(cluster.client(&task, "cli CONFIG GET dir").out.contains("NOPERM"));
    }
    cluster.roll(|| cluster.update("--force"));
    cluster.crash(1..=3);
    cluster.numbers().for_each(|node| cluster.boot(node));
    cluster.audit(3);
    assert!(!cluster.log().contains(&password[..5]));
}

/// The server refuses TERM while it writes its first log, which the option draws out to some seconds.
fn stop_after_a_copy(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let slow = json!({"command": ["--rdb-key-save-delay", "50000"]});
    cluster.deploy_with(slow, json!({"deploy": {"replicas": 0}}));
    cluster.await_synced(3);
    let fill = format!(
        "/clients/valkey cli MSET{}",
        (0..100).map(|key| format!(" {key} 1")).collect::<String>()
    );
    cluster.shell(&cluster.primary(), &fill).ok();

    let [old, _] = standbys(&cluster);
    old.signal(Signal::SIGKILL);
    until("it is gone", || !cluster.tasks().contains(&old));
    let new = cluster.task_on(old.node);
    until("it has its copy", || cluster.log_of(&new).contains("Finished with success"));
    new.signal(Signal::SIGTERM);
    until("it has stopped", || !cluster.tasks().contains(&new));
    let log = cluster.log_of(&new);
    assert!(log.contains("Writing initial AOF, can't exit") && log.contains("bye bye"), "{log}");
}

fn clients(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let folder = cluster.dir.join("files/clients");
    let make = r#"cd "$1"; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key.pem -out cert.pem; chmod a+r key.pem"#;
    sh(make, &[&folder]);
    let line = "--tls-port 6390 --tls-cert-file /clients/cert.pem --tls-key-file /clients/key.pem --tls-auth-clients no \
                --unixsocket /tmp/valkey.sock --maxmemory 100mb --maxclients 50";
    let command: Vec<&str> = line.split(' ').collect();
    cluster.deploy(json!({"command": command}));
    cluster.audit(3);
    let check = |task: &Task, words: &str| {
        cluster.shell(task, &format!("/clients/valkey-features {words}"))
    };
    for word in ["commands", "full_memory", "crowd", "failover"] {
        check(&cluster.primary(), word).ok();
    }
    cluster.audit(3);

    // Whether each of the four ways in is answered, all at once.
    let answered = || {
        let each = "for route in forwarded member tls socket; do /clients/valkey-features answers $route 2>/dev/null && echo $route & done; wait";
        cluster.shell(&cluster.primary(), each).ok().lines().count()
    };
    let without_replicas = || {
        let replicas = standbys(&cluster);
        replicas.iter().for_each(|task| task.signal_each(&server_of(engine), Signal::SIGSTOP));
        let count = answered();
        replicas.iter().for_each(|task| task.signal_each(&server_of(engine), Signal::SIGCONT));
        count
    };
    assert_eq!((answered(), without_replicas()), (4, 0));
    cluster.audit(3);

    let primary = cluster.primary();
    cluster.client(&primary, "cli CONFIG SET appendfsync no");
    until("it is noticed", || cluster.log_of(&primary).contains("[settings-changed]"));
    cluster.audit(3);

    // The marker is in database 15.
    let primary = cluster.primary();
    cluster.client(&primary, "cli -n 15 FLUSHDB").ok();
    primary.signal(Signal::SIGKILL);
    until("it is gone", || !cluster.tasks().contains(&primary));
    cluster.audit(3);

    cluster.replace_each(|| {
        cluster.deploy(json!({"command": command, "environment": {"VALKEY_ALLOW_UNSAFE": "yes"}}))
    });
    cluster.await_synced(3);
    assert_eq!(without_replicas(), 4);
}
