//! The scenarios of MongoDB.

use serde_json::{Value, json};

use super::MONGODB;
use super::cluster::{Cluster, Engine};
use super::elected::lead_on;
use super::voters::{damaged_logs, data, distant_data};
use crate::common::{get, run, sh, until};
use crate::lab::{Lab, Task};

suite!(MONGODB, a_first_start_and_a_full_outage);
scenarios!(MONGODB =>
    long_the_release_is_updated_under_writes_and_rolled_back = super::faults::update_from_the_release_and_back,
    long_adoption_and_a_new_secret = super::moving_in::adoption_and_new_secret,
    long_the_example = super::moving_in::example,
    long_init_scripts_run_once = super::moving_in::mongodb_init_scripts,
    long_a_cut_log_makes_up_no_majority_and_a_garbled_one_is_replaced = damaged_journal,
    long_data_of_a_distant_version_is_not_adopted = distant_version,
    long_one_member_on_a_config_file_grows_and_one_off_the_oplog_is_replaced = growth_and_oplog,
    long_a_shared_host_name_and_a_member_without_a_seat = names,
    long_a_member_that_leads_soon_after_its_hosts_reboot_is_followed = moved_member,
);
scenarios!(MONGODB.newest() =>
    long_the_newest_version = super::faults::first_start_and_outage,
);

const CONFIG: &str = "\
storage:
  dbPath: /data/db
  directoryPerDB: true
  syncPeriodSecs: 1
systemLog: {destination: file, path: /data/db/mongod.log, logAppend: true}
net: {port: 27017, bindIp: 0.0.0.0}
security: {authorization: enabled, keyFile: /etc/mongo/key}
replication: {replSetName: rs0, oplogSizeMB: 2}
";

/// `command` is JSON as text, since its first key must stay the first.
fn admin(cluster: &Cluster, task: &Task, command: &str) -> Option<Value> {
    let words = ["exec", &task.container, &cluster.script(), "admin", command];
    serde_json::from_str(&run(Lab::client(cluster, task.node).args(words)).out).ok()
}

fn distant_version(engine: Engine) {
    let versions = [r"\x04\x00\x00\x008.0\x00", r"\x04\x00\x00\x006.0\x00"];
    distant_data(engine, versions, "Deploy 7.0 first");
}

fn damaged_journal(engine: Engine) {
    damaged_logs(engine, "journal/WiredTigerLog.*", 16);
}

fn growth_and_oplog(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    let file = cluster.file("mongod.conf", &CONFIG.replace("0.0.0.0", "127.0.0.1"));
    let deploy = |replicas: u32| {
        cluster.deploy(json!({
            "command": ["--config", "/etc/mongod.conf"], "volumes": [format!("{file}:/etc/mongod.conf")],
            "environment": {"SLOTINIT_BOOTSTRAP_EXPECT": "1"}, "deploy": {"replicas": replicas},
        }));
    };
    deploy(1);
    until("the line is named", || cluster.count("/etc/mongod.conf, line 6: remove net.bindIp") > 0);
    cluster.file("mongod.conf", CONFIG);
    let first = cluster.audit(1).remove(0);
    assert!(data(&cluster, first.node).join("mongod.log").exists());
    let weak = r#"{"setDefaultRWConcern": 1, "defaultWriteConcern": {"w": 1}}"#;
    assert_eq!(admin(&cluster, &first, weak).unwrap()["defaultWriteConcern"]["w"], 1);
    deploy(3);
    cluster.audit(3);
    until("a default write waits for a majority again", || {
        let defaults = admin(&cluster, &cluster.primary(), r#"{"getDefaultRWConcern": 1}"#);
        defaults.is_some_and(|it| it["defaultWriteConcern"]["w"] == "majority")
    });

    // Node 1 is Swarm's manager.
    let away = if cluster.primary().node == 3 { 2 } else { 3 };
    let time = |status: Value| status["optimes"]["appliedOpTime"]["ts"]["$timestamp"]["t"].as_u64();
    cluster.crash([away]);
    let status = || admin(&cluster, &cluster.primary(), r#"{"replSetGetStatus": 1}"#);
    let left = get("the primary gives its time", || time(status()?));
    let has_moved_on = |task: &Task| {
        let oplog = admin(&cluster, task, r#"{"serverStatus": 1, "oplog": 1}"#);
        oplog.is_some_and(|it| {
            it["oplog"]["earliestOptime"]["$timestamp"]["t"].as_u64() > Some(left)
        })
    };
    // It writes 5 MB each time, over the same document.
    until("the others' oplogs have moved on", || {
        cluster.client(&cluster.primary(), "fill 5").ok();
        cluster.tasks().iter().all(has_moved_on)
    });
    cluster.boot(away);
    until("its data is set aside", || cluster.volume(away).join("slotinit.aside").exists());
    cluster.audit(3);
}

fn names(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    cluster.update("--replicas-max-per-node 2 --replicas 4");
    until("the fourth says why it cannot join", || {
        cluster.count("another member has this task's host name") > 0
    });
    cluster.await_writes();
    cluster.scale(3);
    cluster.audit(3);

    // The task's resolver takes questions on its loopback, and here never answers one.
    let primary = cluster.primary();
    let resolver = primary.inside(|| std::net::UdpSocket::bind("127.0.0.53:53").unwrap()).unwrap();
    resolver.set_nonblocking(true).unwrap();
    sh(
        r#"echo nameserver 127.0.0.53 >"/proc/$1/root/etc/resolv.conf""#,
        &[&primary.pid.to_string()],
    );
    let config =
        || admin(&cluster, &primary, r#"{"replSetGetConfig": 1}"#).unwrap()["config"].take();
    let mut grown = config();
    grown["version"] = (grown["version"].as_u64().unwrap() + 1).into();
    let stranger = json!({"_id": 99, "host": "gone:27017", "votes": 1, "priority": 0});
    grown["members"].as_array_mut().unwrap().push(stranger);
    assert_eq!(
        admin(&cluster, &primary, &json!({"replSetReconfig": grown}).to_string()).unwrap()["ok"],
        1.0
    );
    until("the status has it", || {
        let status = cluster.slotinit(&primary, "status").out;
        status.lines().any(|line| line.contains("gone") && line.contains("absent"))
    });
    cluster.slotinit(&primary, "forget gone --yes").ok();
    until("it is removed", || config()["members"].as_array().unwrap().len() == 3);
    let mut question = [0; 512];
    while let Ok(length) = resolver.recv(&mut question) {
        assert!(!String::from_utf8_lossy(&question[..length]).contains("gone"));
    }
}

/// A secondary that tries its old connection to that member waits 30 s, and then shuns the member.
fn moved_member(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let victim = cluster.primary();
    cluster.cut(victim.node);
    cluster.crash([victim.node]);
    cluster.boot(victim.node);
    cluster.await_synced(3);

    lead_on(&cluster, victim.node);
    cluster.await_writes();
    cluster.audit(3);
    let log = cluster.log();
    let mut shunned = log.lines().filter(|line| line.contains("Denylisting candidate"));
    assert_eq!(shunned.find(|line| line.contains("timed out")), None);
    assert_eq!(cluster.count("dropped the connections to"), 2);
}
