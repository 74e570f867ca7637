//! The scenarios of NATS.

use std::fs::{self, OpenOptions};
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::NATS;
use super::cluster::{Cluster, Engine, is_ready};
use crate::common::{get, sh, until};
use crate::lab::{ROOT_PASSWORD, Task};

suite!(NATS, a_first_start_and_a_full_outage);
scenarios!(NATS =>
    long_nothing_changes_at_rest = super::particular::rest,
    long_the_example = super::moving_in::example,
    long_a_stranger_and_foreign_data_are_refused = super::particular::refusals,
    long_the_release_is_updated_under_writes_and_rolled_back = super::faults::update_from_the_release_and_back,
    long_a_server_hands_its_streams_over_before_it_stops = handover,
    long_no_stream_is_left_on_one_disk = streams,
    long_a_copy_that_was_cut_short_is_replaced = cut_copy,
    long_a_lone_member_with_a_users_config_grows = lone_member,
);

mod series_2_14 {
    use super::super::NATS_2_14;

    scenarios!(NATS_2_14 =>
        long_a_crash_deletes_no_replica_that_was_just_added = super::new_replicas,
        long_a_server_that_misses_its_snapshot_takes_it_later = super::missed_snapshot,
        long_a_lone_member_with_a_users_config_grows = super::lone_member,
    );
}

mod newest {
    use super::super::faults;
    use super::NATS;

    scenarios!(NATS.newest() =>
        long_empty_and_old_disks = faults::empty_and_old_disks,
        long_three_new_disks_and_three_to_five_to_three_to_five = faults::new_disks_and_scaling,
        long_no_stream_is_left_on_one_disk = super::streams,
        long_a_copy_that_was_cut_short_is_replaced = super::cut_copy,
        long_a_lone_member_with_a_users_config_grows = super::lone_member,
    );
}

/// The answer to a client's request, unless that is an error.
fn ask(cluster: &Cluster, task: &Task, subject: &str, body: &Value) -> Option<Value> {
    let answer = cluster.client(task, &format!("ask $JS.{subject} {body}")).out;
    answer.parse().ok().filter(|answer: &Value| answer.get("error").is_none())
}

/// What the member's server says of its JetStream.
fn jetstream(cluster: &Cluster, task: &Task) -> Value {
    get("the server answers", || cluster.client(task, "jetstream").out.parse().ok())
}

/// The member's own copy of a stream.
fn copy(cluster: &Cluster, task: &Task, name: &str) -> Option<Value> {
    let state = jetstream(cluster, task);
    let streams = state["account_details"].as_array()?.iter().map(|it| &it["stream_detail"]);
    streams.filter_map(Value::as_array).flatten().find(|stream| stream["name"] == name).cloned()
}

fn streams(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let task = cluster.task_on(1);
    // An application creates or updates its stream at each of its starts.
    for verb in ["CREATE", "CREATE", "UPDATE"] {
        let (subject, body) = (format!("API.STREAM.{verb}.new"), json!({"name": "new"}));
        assert_eq!(ask(&cluster, &task, &subject, &body).unwrap()["config"]["num_replicas"], 3);
    }

    // The agents' own subject makes a stream as the first release left it.
    let old = ask(&cluster, &task, "SLOTINIT.STREAM.CREATE.old", &json!({"name": "old"}));
    assert_eq!(old.unwrap()["config"]["num_replicas"], 1);
    cluster.client(&task, "ask old message").ok();
    for task in cluster.tasks() {
        until("the member has the old stream's message", || {
            copy(&cluster, &task, "old").is_some_and(|copy| copy["state"]["messages"] == 1)
        });
    }

    let fixed = json!({"name": "fixed", "metadata": {"slotinit.replicas": "fixed"}});
    let created = ask(&cluster, &task, "API.STREAM.CREATE.fixed", &fixed);
    assert_eq!(created.unwrap()["config"]["num_replicas"], 1);
    let mut tasks = cluster.tasks().into_iter();
    let holder = tasks.find(|task| copy(&cluster, task, "fixed").is_some()).unwrap();
    let forget = format!("forget {} --yes", holder.member()["name"].as_str().unwrap());
    cluster.label(holder.node, false);
    until("the holder has left", || cluster.tasks().len() == 2);
    cluster.await_writes();
    let task = cluster.primary();
    until("the refusal names the stream", || {
        let answer = cluster.slotinit(&task, &forget);
        assert_ne!(answer.code, 0);
        answer.err.contains("the stream fixed")
    });
    cluster.label(holder.node, true);
    cluster.audit(3);
}

fn new_replicas(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let mut fixed = json!({"name": "fixed", "metadata": {"slotinit.replicas": "fixed"}});
    ask(&cluster, &cluster.task_on(1), "API.STREAM.CREATE.fixed", &fixed).unwrap();
    fixed["num_replicas"] = 3.into();
    ask(&cluster, &cluster.task_on(1), "API.STREAM.UPDATE.fixed", &fixed).unwrap();
    assert_a_crash_keeps_each_copy(&cluster, "fixed");

    // The agents give this one its second and third replica.
    let saved = || cluster.count("each server has saved JetStream's metadata");
    let before = saved();
    let old = json!({"name": "old"});
    ask(&cluster, &cluster.task_on(1), "SLOTINIT.STREAM.CREATE.old", &old).unwrap();
    until("both steps are saved", || saved() == before + 2);
    assert_a_crash_keeps_each_copy(&cluster, "old");
}

fn missed_snapshot(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    let tasks = cluster.tasks();
    let mut fixed = json!({"name": "fixed", "metadata": {"slotinit.replicas": "fixed"}});
    ask(&cluster, &tasks[0], "API.STREAM.CREATE.fixed", &fixed).unwrap();
    // The update needs the stream's only copy, and JetStream's leader, which alone lists the others.
    let (needed, spare): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| {
        copy(&cluster, task, "fixed").is_some()
            || jetstream(&cluster, task)["meta_cluster"]["replicas"].is_array()
    });
    let saved = || cluster.count("each server has saved JetStream's metadata");
    let before = saved();

    spare[0].signal_one("nats-server", Signal::SIGSTOP);
    fixed["num_replicas"] = 3.into();
    cluster.client(needed[0], &format!("ask $JS.API.STREAM.UPDATE.fixed {fixed}"));
    until("one server has missed its turn", || cluster.count("has not saved JetStream's") > 0);
    spare[0].signal_one("nats-server", Signal::SIGCONT);
    until("the upkeep has made up for that", || saved() > before);
    assert_a_crash_keeps_each_copy(&cluster, "fixed");
}

/// A server that deletes its copy soon fetches another, so a mark in the folder tells them apart.
fn assert_a_crash_keeps_each_copy(cluster: &Cluster, name: &str) {
    let mark = |node: usize| {
        let store = r#"echo "$1"/slotinit.seats/*/data/jetstream/?G/streams"#;
        Path::new(&sh(store, &[&cluster.volume(node)])).join(name).join("mark")
    };
    for node in cluster.numbers() {
        until("the member has the stream", || fs::write(mark(node), "").is_ok());
    }
    cluster.crash(cluster.numbers());
    cluster.numbers().for_each(|node| cluster.boot(node));
    cluster.audit(3);
    let deleted: Vec<usize> = cluster.numbers().filter(|node| !mark(*node).exists()).collect();
    assert!(deleted.is_empty(), "the nodes {deleted:?} have deleted their copies of {name}");
}

fn cut_copy(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    cluster.remove_stack();
    let block = r#"echo "$1"/slotinit.seats/*/data/jetstream/?G/streams/writes/msgs/1.blk"#;
    let block = OpenOptions::new().write(true).open(sh(block, &[&cluster.volume(3)])).unwrap();
    block.set_len(block.metadata().unwrap().len() * 6 / 10).unwrap();
    cluster.deploy(json!({}));
    until("the damaged copy is set aside", || {
        let was_ready = cluster.tasks().iter().any(|task| task.node == 3 && is_ready(task));
        let is_aside = cluster.volume(3).join("slotinit.aside").exists();
        assert!(is_aside || !was_ready, "it serves from the damaged copy");
        is_aside
    });
    cluster.audit(3);
    assert!(![1, 2].iter().any(|node| cluster.volume(*node).join("slotinit.aside").exists()));
}

fn lone_member(engine: Engine) {
    let cluster = Cluster::new(engine, 3);
    // On another node, its task would find an empty disk and nobody who knows better.
    [1, 3].into_iter().for_each(|node| cluster.label(node, false));
    let config = format!(
        "jetstream {{ store_dir: /data/jetstream, max_mem: 64MB }}\r\n\
         authorization {{\r\n  user = nats\r\n  password = {}\r\n}}\r\n",
        json!(ROOT_PASSWORD)
    );
    let mount = format!("{}:/etc/nats/nats-server.conf", cluster.file("nats.conf", &config));
    let deploy = |replicas: u32| {
        cluster.deploy(json!({
            "command": ["--config", "/etc/nats/nats-server.conf"],
            "volumes": [mount],
            "environment": {"SLOTINIT_BOOTSTRAP_EXPECT": "1", "NATS_PASSWORD_FILE": ""},
            "deploy": {"replicas": replicas},
        }));
    };
    deploy(1);
    let task = cluster.audit(1).remove(0);
    let settings = &jetstream(&cluster, &task)["config"];
    assert_eq!(settings["max_memory"], 64 << 20);
    assert_eq!(settings["sync_always"], true);
    cluster.crash([task.node]);
    cluster.boot(task.node);
    cluster.audit(1);

    [1, 3].into_iter().for_each(|node| cluster.label(node, true));
    deploy(3);
    for task in cluster.audit(3) {
        until("the member has the stream", || copy(&cluster, &task, "writes").is_some());
    }
    cluster.await_copies();
    cluster.crash([task.node]);
    cluster.wipe(task.node);
    cluster.boot(task.node);
    cluster.audit(3);
}

fn handover(engine: Engine) {
    let cluster = Cluster::running(engine, 3);
    cluster.await_writes();
    cluster.roll(|| cluster.update("--force"));
    assert_eq!(cluster.count("Entering lame duck mode"), 3);
    cluster.assert_never_said("no other server has taken over");
}
