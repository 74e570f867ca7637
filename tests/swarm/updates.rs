//! Updates take one member at a time.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{get, sh, throughout, until};
use crate::lab::{CURRENT, Images, Lab, OLD, SECRET, SERVICE, Task, query};

fn seats(lab: &Lab, node: usize) -> String {
    sh(r#"ls "$1/slotinit.seats" | xargs"#, &[&lab.volume(node)])
}

#[test]
#[ignore = "needs root and Docker"]
fn a_stop_first_update_loses_nothing_and_a_bad_option_stops_at_one_member() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    lab.roll(|| lab.update("--force"));

    let good = lab.tasks();
    lab.deploy(json!({"command": ["--no-such-option"]}));
    until("the update is paused", || lab.update_state() == "paused");
    throughout(10, "two members are left alone", || {
        good.iter().filter(|task| task.serves()).count() == 2
    });
    assert!(lab.log().contains("unknown option '--no-such-option'"));
    lab.roll_back();

    load.audit(&lab, 3);
    assert_eq!((lab.full_copies(), lab.count("exception from gcomm")), (2, 0));
    lab.numbers().for_each(|node| assert_eq!(seats(&lab, node), format!("db-node{node}")));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_start_first_update_on_one_volume_hands_each_seat_over() {
    let lab = Lab::swarm(1);
    lab.deploy(json!({"deploy": {"update_config": {"order": "start-first"}}}));
    lab.await_cluster(3);
    let load = lab.write_through(3307);
    lab.roll(|| lab.update("--force"));
    load.audit(&lab, 3);
    let is_primary = |task: &&Task| task.get("/primary").unwrap().0 == 200;
    let primaries: Vec<String> =
        lab.tasks().iter().filter(is_primary).map(|it| it.sql("SELECT @@hostname")).collect();
    for task in lab.tasks() {
        assert_eq!(
            primaries,
            [task.inside(|| query(("127.0.0.1", 3307), "SELECT @@hostname")).unwrap().unwrap()]
        );
    }
    assert_eq!((seats(&lab, 1).as_str(), lab.full_copies()), ("db-1 db-2 db-3", 2));
    assert_eq!((lab.count("has asked for the seat"), lab.count("Evicting node")), (3, 0));
    assert_eq!(lab.count("Can't lock aria control file") + lab.count("Unable to lock"), 0);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_second_task_waits_for_a_held_seat_and_the_first_takes_it_back() {
    let lab = Lab::swarm(1);
    lab.deploy(json!({"healthcheck": {"retries": 1000}}));
    let old = lab.await_cluster(3);
    let load = lab.write();

    // A holder that cannot answer keeps its seat, however long the newcomer asks.
    let holder = &old[0];
    holder.signal(Signal::SIGSTOP);
    let secret = lab.file("secret", SECRET);
    let twin = format!(
        "run --detach --network {SERVICE} -v {SERVICE}:/var/lib/mysql -v {secret}:/run/secrets/slotinit \
         -e SLOTINIT_TASK={SERVICE}.1.twin {CURRENT}"
    );
    lab.docker(1, &twin).ok();
    let newcomer = get("it runs", || lab.tasks().into_iter().find(|task| !old.contains(task)));
    until("it asks for the seat", || lab.log_of(&newcomer).contains("[await-seat]"));
    throughout(20, "it opens nothing", || newcomer.process("mariadbd").is_none());
    holder.signal(Signal::SIGCONT);
    until("it takes over", || newcomer.serves());
    assert!(holder.is_healthy() && holder.reason().unwrap().starts_with("[standby]"));
    newcomer.signal(Signal::SIGKILL);
    assert_eq!(lab.await_cluster(3), old);

    // This newcomer gets the seat, and its engine then cannot read the data.
    let start_first = json!({"order": "start-first"});
    let deploy = json!({"update_config": start_first, "rollback_config": start_first});
    lab.deploy(json!({"command": ["--innodb-page-size=4k"], "deploy": deploy}));
    until("it halts", || lab.log().contains("[unusable]"));
    assert_eq!(old.iter().filter(|task| task.serves()).count(), 2);
    lab.roll_back();
    load.audit(&lab, 3);
    assert_eq!((seats(&lab, 1).as_str(), lab.full_copies()), ("db-1 db-2 db-3", 2));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_start_first_update_moves_through_a_spare_node() {
    let lab = Lab::swarm(4);
    lab.deploy(json!({"deploy": {"update_config": {"order": "start-first"}}}));
    lab.await_cluster(3);
    let load = lab.write();
    lab.roll(|| lab.update("--force"));
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 3, "only the spare node had no seat");
    lab.numbers().for_each(|node| assert_eq!(seats(&lab, node), format!("db-node{node}")));
}

#[test]
#[ignore = "needs root and Docker"]
fn long_a_slow_rejoin_holds_the_update_and_a_bad_image_stops_it() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let old = lab.tasks();
    lab.update("--force");
    let slow = get("the first new engine starts", || {
        lab.tasks()
            .into_iter()
            .find(|task| !old.contains(task) && task.command_lines().contains("gcomm://"))
    });
    slow.signal_one("mariadbd", Signal::SIGSTOP);
    let others = || lab.tasks().into_iter().filter(|task| old.contains(task)).count();
    throughout(60, "no second member stops", || others() == 2 && !slow.is_healthy());
    // Nor does one that is told to, and it still does its part in the slow one's join.
    let leaver = lab.tasks().into_iter().find(|task| old.contains(task)).unwrap();
    leaver.signal(Signal::SIGTERM);
    until("it waits", || lab.log_of(&leaver).contains("[await-others]"));
    slow.signal_one("mariadbd", Signal::SIGCONT);
    until("it has left", || !lab.tasks().contains(&leaver));
    lab.assert_never_said("out of time to wait");
    until("the update is through", || lab.update_state() == "completed");

    let good = lab.await_cluster(3);
    lab.update("--image slotinit/slotinit");
    until("the update is paused", || lab.update_state() == "paused");
    assert_eq!(good.iter().filter(|task| task.serves()).count(), 2);
    lab.roll_back();
    load.audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_mariadb_is_upgraded_from_10_11_to_11_8_under_writes() {
    let lab = Lab::with_images(3, Images::TwoGaleras).joined();
    lab.deploy(json!({"image": OLD}));
    assert!(lab.await_cluster(3)[0].sql("SELECT VERSION()").starts_with("10.11."));
    let load = lab.write();
    lab.roll(|| lab.update(&format!("--image {CURRENT}")));
    lab.tasks().iter().for_each(|task| assert!(task.sql("SELECT VERSION()").starts_with("11.8.")));
    assert_eq!((lab.count("upgrading the system tables"), lab.full_copies()), (3, 2));

    lab.update(&format!("--image {OLD}"));
    until("the old engine is kept off the data", || {
        lab.log().contains("version 11.8 of the engine has opened its data")
    });
    assert_eq!(lab.tasks().iter().filter(|task| task.serves()).count(), 2);
    lab.roll_back();
    load.audit(&lab, 3);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_an_update_keeps_its_pace_while_dns_is_silent_and_a_drained_member_is_missed() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    lab.roll(|| lab.update("--env-add SLOTINIT_PEERS=tasks.nowhere"));
    load.audit(&lab, 3);

    let slot = lab.task_on(3).slot.to_string();
    lab.label(3, false);
    let said = lab.slotinit(&lab.await_cluster(2)[0], "status").ok();
    let names_it = |line: &str| line.split_whitespace().eq(["-", "missing", &slot]);
    assert!(said.contains("2 of 3 members serve") && said.lines().any(names_it), "{said}");
}
