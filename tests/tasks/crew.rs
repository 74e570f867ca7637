//! Sidecars and hooks.

use std::fs;

use crate::common::{sh, throughout, until};
use crate::single::{has_started, start};
use crate::task::{BINARY, Node};

/// It leaves a child behind when it is killed, and takes a moment to stop.
const SIDECAR: &str = r#"echo "up $1 $SLOTINIT_NAME" >>journal
    trap 'sleep 0.3; echo "down $1 $SLOTINIT_NAME" >>journal; exit' TERM
    echo $$ >"$1.pid"
    sleep 300 &
    while ((SECONDS < 300)); do echo "beat $1"; sleep 0.05; done"#;

const HOOK: &str =
    r#"echo "$1 $SLOTINIT_NAME/$SLOTINIT_SLOT/$SLOTINIT_ROLE/$SLOTINIT_LEASE" >>journal"#;

fn node() -> Node {
    let node = Node::new();
    fs::write(node.path("sidecar"), SIDECAR).unwrap();
    fs::write(node.path("hook"), HOOK).unwrap();
    node
}

fn sidecar(name: &str, with: &str) -> String {
    format!("'SLOTINIT_SIDECAR_{name}=bash sidecar {name}' SLOTINIT_SIDECAR_{name}_WITH={with}")
}

fn count(node: &Node, start: &str) -> usize {
    node.journal().iter().filter(|line| line.starts_with(start)).count()
}

#[test]
#[ignore = "needs root"]
fn a_killed_sidecar_returns_once_and_stops_after_the_command() {
    let node = node();
    let command =
        "trap 'sleep 0.5; echo stop >>journal; exit 3' TERM; echo up; while :; do sleep 0.05; done";
    let task = node.start(&sidecar("LOGS", ""), &["bash", "-c", command]);
    task.await_log("beat LOGS");
    let inside = |script: &str| {
        sh(r#"nsenter --target $1 --pid --mount --wd sh -c "$2""#, &[&task.pid(), &script])
    };
    inside("kill -KILL $(cat LOGS.pid)");
    task.await_log("the sidecar logs ended with status 137");
    until("it is back, and its old child is gone", || {
        count(&node, "up") == 2 && inside("pgrep -cfx 'sleep 300' || true") == "1"
    });
    assert_eq!(task.stop(), 3);
    assert_eq!(node.journal()[2..], ["stop", "down LOGS "]);

    let typo = node.start("SLOTINIT_SIDECAR_A=true SLOTINIT_SIDECAR_B_WITH=volume", &["true"]);
    assert!(typo.wait() == 78 && typo.log().contains("there is no SLOTINIT_SIDECAR_B"));
}

#[test]
#[ignore = "needs root"]
fn hooks_and_tied_sidecars_move_with_the_seat_in_order() {
    let node = node();
    let hooks = ["BEFORE_START", "AFTER_BOOTSTRAP", "PROMOTED", "DEMOTED", "BEFORE_STOP"];
    let hooks = hooks.map(|name| format!("'SLOTINIT_HOOK_{name}=bash hook {name}'")).join(" ");
    let options = |slot| {
        format!(
            "{hooks} {} --slot {slot} --ready \"exec:grep -q 'start . {slot}' journal\"",
            sidecar("BACKUP", "primary")
        )
    };
    let a = start(&node, "a", &options(1));
    until("the sidecar runs", || count(&node, "up") == 1);
    let b = start(&node, "b", &options(2));
    b.await_reason("standing-by");
    a.slotinit("handover").ok();
    until("it has moved", || count(&node, "up") == 2);
    let order = [
        "BEFORE_START a/1/primary/1",
        "start a 1",
        "AFTER_BOOTSTRAP a/1/primary/1",
        "PROMOTED a/1/primary/1",
        "up BACKUP a",
        "BEFORE_STOP a/1/primary/1",
        "down BACKUP a",
        "DEMOTED a/1/standby/1",
        "stop a",
        "BEFORE_START b/2/primary/2",
        "start b 2",
        "PROMOTED b/2/primary/2",
        "up BACKUP b",
    ];
    assert_eq!(node.journal(), order);
}

#[test]
#[ignore = "needs root"]
fn a_sidecar_on_the_volume_is_frozen_and_killed_with_the_program() {
    let node = node();
    let options = format!(
        "{} {} --storage shared --lease-ttl 5s",
        sidecar("INDEX", "volume"),
        sidecar("STATS", "")
    );
    let a = start(&node, "a", &options);
    until("both run", || count(&node, "up") == 2);
    let b = start(&node, "b", &options);
    b.await_reason("standing-by");
    a.slotinit("handover").ok();
    until("it has moved", || count(&node, "up INDEX b") == 1);
    let place =
        |line: &str| node.journal().iter().position(|entry| entry.starts_with(line)).unwrap();
    assert!(place("stop a") < place("down INDEX a") && place("down INDEX a") < place("start b"));

    sh("kill -STOP $(pgrep -P $1 slotinit-volume)", &[&b.pid()]);
    b.await_log("[frozen]");
    let beats = |name: &str| b.log().matches(&format!("beat {name}")).count();
    let (index, stats) = (beats("INDEX"), beats("STATS"));
    until("the other runs on", || beats("STATS") > stats + 10);
    assert_eq!((beats("INDEX"), b.stop()), (index, 74));
    assert_eq!([count(&node, "down INDEX b"), count(&node, "down STATS b")], [0, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_hook_before_the_start_must_succeed_in_time() {
    let node = node();
    let slow = "'SLOTINIT_HOOK_BEFORE_START=sleep 300' SLOTINIT_HOOK_BEFORE_START_TIMEOUT=1s";
    for (options, why) in
        [("--hook-before-start false", "ended with status 1"), (slow, "did not end within 1s")]
    {
        let task = start(&node, "a", options);
        assert!(task.wait() == 70 && task.log().contains(why) && node.journal().is_empty());
    }
    let stopped = start(&node, "a", "--hook-before-start 'sleep 300'");
    stopped.await_log("running SLOTINIT_HOOK_BEFORE_START");
    assert!(stopped.stop() == 0 && node.journal().is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_failing_fence_hook_blocks_the_takeover_and_says_so() {
    let node = node();
    fs::write(
        node.path("fence"),
        "echo fence $SLOTINIT_VANISHED_{NAME,SLOT,LEASE} >>fences; test -e switched-off",
    )
    .unwrap();
    let options =
        |slot| format!("--storage shared --lease-ttl 5s --hook-fence 'bash fence' --slot {slot}");
    let a = start(&node, "a", &options(1));
    has_started(&node, "a");
    let b = start(&node, "b", &options(2));
    b.await_reason("standing-by");
    a.slotinit("handover").ok();
    has_started(&node, "b");
    assert!(!node.path("fences").exists(), "a clean handover needs no fence");

    b.signal("KILL");
    a.await_log("[fence-failed] b has vanished, and its seat is not taken over, since SLOTINIT_HOOK_FENCE has failed");
    let fences = || fs::read_to_string(node.path("fences")).unwrap();
    until("it tries again", || fences() == "fence b 2 2\n".repeat(2));
    throughout(1, "nothing starts", || count(&node, "start") == 2);
    fs::write(node.path("switched-off"), "").unwrap();
    has_started(&node, "a");
}

#[test]
#[ignore = "needs root"]
fn hundreds_of_hooks_amid_a_storm_of_orphans_each_report_their_own_status() {
    let node = node();
    let counter = r#"echo >>count; status=$(($(wc -l <count) % 250 + 1)); echo $status >>"due-$SLOTINIT_NAME"; exit $status"#;
    fs::write(node.path("counter"), counter).unwrap();
    fs::write(
        node.path("storm"),
        "while ((SECONDS < 300)); do for _ in 1 2 3 4; do ( (exit 255) & ); done; sleep 0.03; done",
    )
    .unwrap();
    let hooks = ["promoted", "before-stop", "demoted"]
        .map(|name| format!("--hook-{name} 'bash counter'"))
        .join(" ");
    let tasks = ["a", "b"].map(|name| {
        let task = start(&node, name, &format!("'SLOTINIT_SIDECAR_STORM=bash storm' {hooks}"));
        task.await_reason(if name == "a" { "running" } else { "standing-by" });
        (name, task)
    });
    for (_, task) in tasks.iter().cycle().take(70) {
        task.await_reason("running");
        task.slotinit("handover").ok();
        task.await_reason("standing-by");
    }
    assert_eq!([tasks[1].1.stop(), tasks[0].1.stop()], [0, 0]);
    for (name, task) in &tasks {
        let (log, due) =
            (task.log(), fs::read_to_string(node.path(&format!("due-{name}"))).unwrap());
        let told: Vec<&str> =
            log.lines().filter_map(|line| line.split("it ended with status ").nth(1)).collect();
        assert!(told.len() >= 105 && told == due.lines().collect::<Vec<_>>(), "{told:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn slow_hooks_and_a_deaf_sidecar_leave_the_program_its_time_to_stop() {
    let node = node();
    let options = "--stop-timeout 10s --hook-timeout 1h --hook-before-stop 'sleep 300' --hook-demoted 'sleep 300' \
        \"SLOTINIT_SIDECAR_DEAF=env --ignore-signal=TERM sleep 300\"";
    let task = start(&node, "a", options);
    task.await_reason("running");
    assert_eq!((task.stop(), node.journal().pop().unwrap().as_str()), (0, "stop a"));
    assert_eq!(task.log().matches("SLOTINIT_STOP_TIMEOUT is for the engine").count(), 2);
}

#[test]
#[ignore = "needs root"]
fn the_bootstrap_hook_survives_a_failed_start_and_finds_its_task_serving() {
    let node = node();
    let port =
        |task: &crate::task::Task| fs::write(node.path("port"), task.port.to_string()).unwrap();
    let script = format!("{BINARY} wait ready://127.0.0.1:$(cat port) -- echo founded >>journal");
    fs::write(node.path("founded"), script).unwrap();
    let hook = "'SLOTINIT_HOOK_AFTER_BOOTSTRAP=bash founded'";
    let failed = node
        .start(&format!("--driver single --volume volume {hook} --ready exec:false"), &["false"]);
    assert_eq!(failed.wait(), 1);
    let task = start(&node, "a", &format!("{hook} --ready 'exec:test -s port'"));
    port(&task);
    until("the hook has run", || count(&node, "founded") == 1);
    task.stop();
    let again = start(&node, "a", &format!("{hook} --hook-promoted 'bash hook PROMOTED'"));
    port(&again);
    until("it is past that point", || count(&node, "PROMOTED") == 1);
    assert_eq!(count(&node, "founded"), 1);
}

#[test]
#[ignore = "needs root"]
fn a_slotinit_inside_another_is_a_plain_init() {
    let node = node();
    let variables = "SLOTINIT_DRIVER=single SLOTINIT_VOLUME=volume 'SLOTINIT_HOOK_BEFORE_START=bash hook START'";
    // A user's own variable must not switch the guard off.
    let task = node
        .start(&format!("{variables} SLOTINIT_ROLE=web"), &[BINARY, "--", "bash", "-c", "exit 9"]);
    assert_eq!((task.wait(), count(&node, "START")), (9, 1));
}
