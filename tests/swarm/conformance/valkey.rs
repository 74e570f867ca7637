//! The scenarios of Valkey.

mod lone;

use serde_json::json;

use super::{Cluster, Engine, VALKEY};
pub use lone::{modules, old_data, own_files};

suite!(VALKEY, a_first_start_and_a_full_outage);
scenarios!(VALKEY =>
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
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
