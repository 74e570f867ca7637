//! The status page in a real browser, on a real cluster.

mod browser;

use serde_json::json;

use crate::backups::{Kind, Protected};
use crate::common::{sh, until};
use crate::conformance::elected::lead_on;
use crate::conformance::{Cluster, POSTGRES};
use browser::{Browser, ENTER, TAB};

/// A seat takes its folder's name, and a folder's name can have no slash.
const HOSTILE: &str = "<script>";

fn address(node: usize, password: &str) -> String {
    format!("http://admin:{password}@10.77.0.1{node}:8468/")
}

fn cluster_with_page() -> Protected {
    let cluster = Protected::of(Cluster::new(POSTGRES, 3), Kind::Folder);
    cluster.deploy(cluster.repository.added_to(json!({
        "environment": {"SLOTINIT_PAGE_PORT": "8468", "SLOTINIT_PAGE_PASSWORD": "right", "SLOTINIT_HOST": "{{.Node.Hostname}}"},
        "ports": [{"published": 8468, "target": 8468, "mode": "host"}],
    })));
    cluster.await_synced(3);
    cluster
}

/// Presses the first button by keyboard, and runs what that has selected on node 1.
fn copy_and_run(cluster: &Cluster, browser: &Browser, more: &str) -> String {
    browser.press(TAB);
    assert_eq!(browser.text(":focus"), "Copy");
    browser.press(ENTER);
    assert_eq!(browser.text("#copied"), "The command is copied.");
    let command = browser.evaluate("getSelection().toString()");
    sh(&format!("DOCKER_HOST=$1 {} {more}", command.as_str().unwrap()), &[&cluster.docker_host(1)])
}

#[test]
#[ignore = "needs root, Docker and Chromium"]
fn the_page_follows_a_failover() {
    let cluster = cluster_with_page();
    let browser = Browser::start(&cluster);
    browser.open(&address(1, "wrong"));
    assert!(!browser.text("html").contains("Members"));
    assert_eq!(browser.evaluate("document.querySelector('#verdict')"), json!(null));

    lead_on(&cluster, 2);
    let on_primary = browser.open(&address(2, "right"));
    browser.await_text("#freshness", "Live, as db-node2 sees it");
    let on_standby = browser.open(&address(1, "right"));
    browser.await_text("#backups", "Passed");
    browser.await_text(
        "#verdict",
        "Your data is safe on 3 members and in a backup, and there is nothing to do.",
    );
    browser.await_text(".primary h3", "db-node2");
    browser.await_text("#members", "free");
    browser.await_text("#backups", "You can restore to any second");
    browser.photograph("safe");

    cluster.crash([2]);
    browser.await_text(".missing h3", "db-node2");
    browser.await_text("#verdict", "on 2 of 3 members");
    let primary = format!("db-node{}", cluster.primary().node);
    browser.await_text(".primary h3", &primary);
    browser.await_text("#events", "db-node2 stopped answering");
    let since_the_crash =
        |events: String| events.split("stopped answering").next().unwrap().to_owned();
    until("the election is on the timeline", || {
        since_the_crash(browser.text("#events")).contains(&format!("{primary} became the primary"))
    });
    browser.photograph("failover");
    assert!(copy_and_run(&cluster, &browser, "").contains("postgres_db.1"));

    browser.switch_to(&on_primary);
    browser.await_text("#verdict", "This page is out of date");
    browser.photograph("stale");

    cluster.wipe(2);
    sh(r#"mkdir -p "$1/slotinit.seats/$2""#, &[&cluster.volume(2), &HOSTILE]);
    cluster.boot(2);
    browser.await_text("#freshness", &format!("Live, as {HOSTILE} sees it"));
    browser.await_text("#events", "db-node2 stopped answering");
    browser.switch_to(&on_standby);
    browser.await_text("#members h3", HOSTILE);
    assert_eq!(browser.evaluate("document.querySelectorAll('body script').length"), 0);
    let elsewhere = "performance.getEntriesByType('resource').filter(it => new URL(it.name).host != location.host)";
    assert_eq!(browser.evaluate(elsewhere), json!([]));

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.show_as(360, "dark");
    assert_ne!(background(), light);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);
    browser.photograph("phone");
    let events = cluster.slotinit(&cluster.task_on(3), "events").ok();
    assert!(events.contains("db-node2 stopped answering"), "{events}");
}

#[test]
#[ignore = "needs root, Docker and Chromium"]
fn long_the_page_shows_a_copy_and_an_update_and_its_command_ends_an_outage() {
    let cluster = cluster_with_page();
    let browser = Browser::start(&cluster);
    browser.open(&address(1, "right"));
    let primary = lead_on(&cluster, 1);
    let fill = "CREATE TABLE filler AS SELECT repeat('x', 1000) FROM generate_series(1, 300000); CHECKPOINT";
    cluster.shell(&primary, &format!("/clients/postgres query \"{fill}\"")).ok();

    cluster.on_node(1, "tc qdisc add dev eth0 root tbf rate 80mbit burst 256kb latency 20ms");
    cluster.slotinit(&cluster.task_on(3), "discard --yes").ok();
    browser.await_text("#members", " left");
    browser.photograph("copy");
    assert!(cluster.slotinit(&primary, "status").ok().contains(" of about "));
    cluster.on_node(1, "tc qdisc delete dev eth0 root");
    browser.await_text("#events", "db-node3 set data aside");
    cluster.await_synced(3);

    cluster.update("--env-add CHANGED=1");
    browser.await_text("#update", "of 3 tasks");
    browser.photograph("update");
    until("Swarm has finished", || cluster.update_state() == "completed");
    cluster.await_synced(3);

    cluster.crash([2, 3]);
    browser.await_text("#advice code", "recover --without db-node2 db-node3");
    browser.await_text("#verdict", "No member in sight takes queries, and you need to act.");
    browser.show_as(1100, "dark");
    browser.photograph("outage");
    copy_and_run(&cluster, &browser, "--yes");
    browser.await_text("#verdict", "Your data is on only one machine");
}
