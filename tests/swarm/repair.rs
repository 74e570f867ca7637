//! Faults in a running cluster, which it mends by itself.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{get, run, sh, throughout, until};
use crate::lab::{Lab, Task};

/// Has a member ask for a full copy, and stops that copy in mid-stream.
fn stall_a_transfer(lab: &Lab, joiner: &Task) -> Task {
    lab.slotinit(joiner, "discard --yes").ok();
    let data = lab.volume(joiner.node).join(format!("slotinit.seats/db-node{}/data", joiner.node));
    until("the copy begins", || {
        data.join(".sst").exists() && joiner.signal_one("mbstream", Signal::SIGSTOP)
    });
    get("the donor sends", || {
        lab.tasks().into_iter().find(|task| task.command_lines().contains("--backup"))
    })
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_node_is_cut_off_for_90_seconds_and_returns() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let (isolated, survivor) = (lab.task_on(3), lab.task_on(1));
    lab.cut(3);
    until("the two go on", || survivor.is_settled(2));
    until("the third knows that it is alone", || !isolated.serves());
    let acknowledged = load.acknowledged_by(&isolated);
    throughout(90, "there is no second Primary", || {
        isolated.variable("wsrep_cluster_status").is_none_or(|status| status != "Primary")
    });
    assert_eq!(load.acknowledged_by(&isolated), acknowledged);
    assert!(lab.await_reason(3, "missing").contains("db-node1, db-node2"));
    load.await_writes_on(&survivor);
    lab.heal(3);
    load.audit(&lab, 3);
    assert_eq!((lab.count("bootstrapping new group"), lab.count("[twin]")), (1, 0));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_crashed_engine_a_disconnected_one_and_lost_quorum_need_no_help() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let tasks = lab.tasks();
    let restarts = |task: &Task, fault: &dyn Fn()| {
        let engine = task.process("mariadbd");
        fault();
        until("a new engine runs", || task.process("mariadbd") != engine);
        assert_eq!(lab.await_cluster(3), tasks, "it restarts in place");
    };
    restarts(&tasks[0], &|| assert!(tasks[0].signal_one("mariadbd", Signal::SIGKILL)));

    // A member that fails to apply a change leaves the group, and its server stays up.
    tasks[1].sql("SET wsrep_on=OFF, sql_log_bin=0; CREATE USER odd");
    restarts(&tasks[1], &|| drop(tasks[0].sql("CREATE USER odd")));
    assert!(lab.slotinit(&tasks[0], "status").ok().contains("SET ASIDE"), "its own write is kept");

    tasks[1..].iter().for_each(|task| task.signal(Signal::SIGKILL));
    until("the survivor has no quorum", || !tasks[0].serves());
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 3);
}

/// Galera drops an applier thread that cannot read a write. The other threads then wait for that
/// write for ever, and flow control soon stops the commits of every member.
#[test]
#[ignore = "needs root and Docker"]
fn long_a_member_that_has_lost_an_applier_thread_is_started_again() {
    let lab = Lab::galera(json!({}));
    let (victim, other) = (lab.task_on(3), lab.task_on(1));
    let engine = victim.process("mariadbd");
    other.sql("CREATE DATABASE queued; CREATE TABLE queued.words (word char(20) PRIMARY KEY)");

    // A lock holds the writes in the victim's cache. Each of its four threads has read one by then.
    let lock = r#"MYSQL_PWD=$(tr -d "\r\n" </run/secrets/db_root) \
        mariadb -uroot -e "FLUSH TABLES WITH READ LOCK; DO SLEEP(600)""#;
    run(lab.client(3).args(["exec", "--detach", &victim.container, "bash", "-c", lock])).ok();
    let sleepers = "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'";
    until("the tables are locked", || !victim.sql(sleepers).is_empty());
    for number in 0..10 {
        other.sql(&format!("INSERT INTO queued.words VALUES ('queued-word-{number}')"));
    }
    let cache = lab.volume(3).join("slotinit.seats/db-node3/data/galera.cache");
    let find = r#"grep --text --byte-offset --only-matching queued-word-9 "$1" || true"#;
    let place =
        get("the last write has arrived", || sh(find, &[&cache]).split_once(':')?.0.parse().ok());
    File::options().write(true).open(&cache).unwrap().write_all_at(b"damage", place).unwrap();
    assert!(victim.signal_one("mariadb", Signal::SIGKILL), "the lock's client ends");
    until("a thread fails on that write", || lab.count("Failed to process action") == 1);

    let load = lab.write();
    until("a new engine runs", || victim.process("mariadbd") != engine);
    assert_eq!(lab.count("the engine is stuck"), 1);
    load.audit(&lab, 3);
    assert_eq!(victim.sql("SELECT COUNT(*) FROM queued.words WHERE word LIKE 'queued-%'"), "10");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_transfer_outlasts_every_time_out_and_survives_kills_on_both_sides() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let tasks = lab.tasks();
    stall_a_transfer(&lab, &tasks[0]);
    throughout(100, "no task is replaced", || {
        lab.tasks() == tasks && tasks[0].process("mbstream").is_some()
    });
    assert_eq!(tasks[0].get("/ready").unwrap().0, 503);
    tasks[0].signal_one("mbstream", Signal::SIGCONT);
    assert_eq!((lab.await_cluster(3), lab.full_copies()), (tasks.clone(), 3));

    stall_a_transfer(&lab, &tasks[0]);
    lab.crash([tasks[0].node]);
    sh(r#"cd "$1"/slotinit.seats/*/data; echo 1 >wsrep_sst.pid"#, &[&lab.volume(tasks[0].node)]);
    lab.boot(tasks[0].node);
    let joiner = lab.await_cluster(3).remove(0);
    assert_eq!(lab.count("Previous SST is not completed"), 0);

    stall_a_transfer(&lab, &joiner).signal(Signal::SIGKILL);
    joiner.signal_one("mbstream", Signal::SIGCONT);
    lab.await_cluster(3);

    stall_a_transfer(&lab, &joiner);
    joiner.signal(Signal::SIGTERM);
    assert_eq!(lab.docker(joiner.node, &format!("wait {}", joiner.container)).ok(), "0");
    load.audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_joiner_that_is_dropped_in_the_middle_of_its_copy_starts_again() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let (joiner, survivor) = (lab.task_on(3), lab.task_on(1));
    let engine = joiner.process("mariadbd");
    lab.slotinit(&joiner, "discard --yes").ok();
    until("it is in the group again", || {
        joiner.process("mariadbd").is_some_and(|new| Some(new) != engine)
            && joiner.process("socat").is_some()
            && joiner.signal_one("mariadbd", Signal::SIGSTOP)
    });
    until("the others drop it", || survivor.cluster_size() == Some(2));
    joiner.signal_one("mariadbd", Signal::SIGCONT);
    assert!(lab.await_cluster(3).contains(&joiner));

    // Whatever the cause of a hang, the engine looks the same as this one.
    let engine = joiner.process("mariadbd");
    joiner.signal_one("mariadbd", Signal::SIGKILL);
    until("the next engine is stopped early", || {
        joiner.reason().is_some_and(|reason| reason.starts_with("[joining]"))
            && joiner.process("mariadbd").is_some_and(|new| Some(new) != engine)
            && joiner.signal_one("mariadbd", Signal::SIGSTOP)
    });
    load.audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_full_disk_is_named_and_the_member_returns_once_there_is_room() {
    let lab = Lab::swarm(3);
    let volume = lab.volume(3).display().to_string();
    lab.on_node(3, &format!("mount -t tmpfs -o size=1g disk {volume}"));
    lab.deploy(json!({"environment": {"SLOTINIT_STORAGE": "ephemeral"}}));
    lab.await_cluster(3);
    let load = lab.write();

    lab.on_node(3, &format!("! cat /dev/zero >{volume}/filler"));
    lab.task_on(1).sql("CREATE TABLE audit.big (id INT PRIMARY KEY, pad TEXT)");
    lab.task_on(1).sql("INSERT audit.big SELECT seq, REPEAT('x', 4000) FROM audit.seq_1_to_2000");
    assert!(lab.await_reason(3, "no-room").contains("Enlarge the volume, or free space"));
    load.await_writes_on(&lab.task_on(1));

    lab.on_node(3, &format!("rm {volume}/filler"));
    load.audit(&lab, 3);
    assert_eq!(lab.task_on(3).sql("SELECT COUNT(*) FROM audit.big"), "2000");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_scaling_up_and_down_needs_one_command_and_the_founder_may_go() {
    let lab = Lab::swarm(1);
    lab.deploy(json!({}));
    lab.await_cluster(3);
    let load = lab.write();
    lab.slot(1).signal(Signal::SIGTERM);
    lab.scale(5);
    lab.await_cluster(5);
    lab.scale(1);
    let last = lab.await_cluster(1).remove(0);
    assert_eq!(lab.count("bootstrapping new group"), 1);

    let name = last.member()["name"].as_str().unwrap().to_owned();
    // A new task may have taken the founder's seat, so the names vary.
    let seats = sh(r#"ls "$1/slotinit.seats""#, &[&lab.volume(1)]);
    let gone = seats.lines().rfind(|seat| *seat != name).unwrap();
    lab.slotinit(&last, &format!("forget {name} --yes")).fails(1, "still holds");
    lab.slotinit(&last, &format!("forget {gone}")).fails(1, "Add --yes");
    lab.slotinit(&last, &format!("forget {gone} --yes")).ok();
    assert!(!lab.volume(1).join("slotinit.seats").join(gone).exists());

    // The members that left hold up no recovery.
    last.signal(Signal::SIGKILL);
    until("it is gone", || !lab.tasks().contains(&last));
    lab.await_cluster(1);
    lab.scale(3);
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 4, "seats that were free are used again");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_synced_joiner_takes_no_query_until_every_member_has_recorded_it() {
    let lab = Lab::galera(json!({"healthcheck": {"retries": 1000}}));
    let tasks = lab.tasks();
    tasks[2].signal(Signal::SIGSTOP);
    tasks[0].signal_one("mariadbd", Signal::SIGKILL);
    assert!(
        lab.await_reason(tasks[0].node, "await-listing")
            .contains(&format!("db-node{}", tasks[2].node))
    );
    throughout(5, "it is closed", || {
        tasks[0].try_sql("CREATE DATABASE early").is_err_and(|error| error.contains("1047"))
    });
    tasks[2].signal(Signal::SIGCONT);
    assert_eq!(lab.await_cluster(3), tasks);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_joiner_that_is_stopped_before_anything_arrives_needs_no_full_copy() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let joiner = lab.task_on(3);
    joiner.signal_one("mariadbd", Signal::SIGKILL);
    until("it listens for the donor", || {
        joiner.command_lines().contains("\nsocat -u openssl-listen")
            && joiner.signal_one("socat", Signal::SIGSTOP)
    });
    let state = lab.volume(3).join("slotinit.seats/db-node3/data/grastate.dat");
    until("it has asked", || std::fs::read_to_string(&state).unwrap().contains("00000000-0000"));
    joiner.signal(Signal::SIGTERM);
    until("it is gone", || !lab.tasks().contains(&joiner));
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 2);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_an_engine_that_was_dropped_cannot_merge_back_behind_its_agent() {
    let lab = Lab::galera(json!({"healthcheck": {"retries": 1000}}));
    let load = lab.write();
    let (dropped, survivor) = (lab.task_on(3), lab.task_on(1));
    dropped.signal_all(Signal::SIGSTOP);
    until("the others drop it", || survivor.is_settled(2));
    let view = survivor.variable("wsrep_cluster_conf_id");
    dropped.signal_one("mariadbd", Signal::SIGCONT);
    throughout(20, "it stays out", || survivor.variable("wsrep_cluster_conf_id") == view);
    // The engine's log passes through its agent.
    dropped.signal_all(Signal::SIGCONT);
    until("it was told why", || lab.log_of(&dropped).contains("evicted"));
    load.audit(&lab, 3);
    await_evictions(&lab, 0);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_member_whose_donors_leave_before_it_catches_up_does_not_block_the_recovery() {
    let lab = Lab::galera(json!({"healthcheck": {"retries": 1000}}));
    let load = lab.write();
    let (tasks, late, donors) = (lab.tasks(), lab.task_on(3), [lab.task_on(1), lab.task_on(2)]);
    // The agents would evict the late engine, and hold the donors back for it.
    tasks.iter().for_each(widen_log_pipe);
    tasks.iter().for_each(|task| task.signal(Signal::SIGSTOP));
    late.signal_one("mariadbd", Signal::SIGSTOP);
    until("the two go on", || donors[0].cluster_size() == Some(2));
    load.await_writes_on(&donors[0]);
    donors.iter().for_each(|donor| drop(donor.sql("SET GLOBAL wsrep_desync=ON")));
    late.signal_one("mariadbd", Signal::SIGCONT);
    // Its log would say so too, but that passes through its agent.
    until("it is back in the group, and has no donor", || donors[0].cluster_size() == Some(3));
    for donor in &donors {
        donor.signal_one("mariadbd", Signal::SIGTERM);
        until("the donor has left", || donor.process("mariadbd").is_none());
    }
    // The fake engine of the simulation relies on this.
    // The tests' own client begins with a read, which a member without quorum does not answer.
    let ask = r#"MYSQL_PWD=$2 nsenter --target "$1" --all mariadb -uroot -h127.0.0.1 -BN \
        -e "SHOW GLOBAL STATUS LIKE 'wsrep_cluster_status'" || true"#;
    let engine = late.process("mariadbd").unwrap().to_string();
    until("the late one gives up its quorum", || {
        crate::common::sh(ask, &[&engine, &crate::lab::ROOT_PASSWORD]).contains("non-Primary")
    });
    tasks.iter().for_each(|task| task.signal(Signal::SIGCONT));
    until("it has waited for a donor", || {
        lab.log_of(&late).contains("Requesting state transfer failed")
    });
    load.audit(&lab, 3);
}

/// An engine's log passes through its agent, so beside a stopped agent a full pipe would block it.
fn widen_log_pipe(task: &Task) {
    let path = format!("/proc/{}/fd/2", task.process("mariadbd").unwrap());
    let pipe = std::fs::File::options().write(true).open(path).unwrap();
    nix::fcntl::fcntl(&pipe, nix::fcntl::FcntlArg::F_SETPIPE_SZ(1 << 20)).unwrap();
}

#[track_caller]
fn await_evictions(lab: &Lab, count: usize) {
    let has_them = |task: &Task| {
        let list = task.variable("wsrep_evs_evict_list");
        list.is_some_and(|list| list.split_terminator(',').count() == count)
    };
    until(&format!("each member bars {count} engines"), || lab.tasks().iter().all(has_them));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_every_member_keeps_an_eviction_through_an_update_until_it_runs_out_on_one() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let killed = lab.task_on(3);
    killed.signal(Signal::SIGKILL);
    until("it is gone", || !lab.tasks().contains(&killed));
    lab.await_cluster(3);
    // The seat's next task knows that the killed engine is gone. One on a new disk cannot.
    await_evictions(&lab, 0);
    lab.crash([3]);
    lab.wipe(3);
    lab.boot(3);
    lab.await_cluster(3);
    lab.roll(|| lab.update("--force"));
    await_evictions(&lab, 1);
    assert_eq!(lab.count("exception from gcomm"), 0);

    // Galera does the same after a day.
    lab.task_on(2).sql("SET GLOBAL wsrep_provider_options='evs.evict='");
    await_evictions(&lab, 0);
    load.audit(&lab, 3);
}
