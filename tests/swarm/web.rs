//! The web examples, with real Gitea, HAProxy and Traefik on GlusterFS.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::common::{get, until};
use crate::lab::{Images, Lab, SHARED};
use crate::single::await_holder;

/// It keeps cookies, and makes a new connection to a node's port 8080 for each request.
struct Browser<'a> {
    lab: &'a Lab,
    node: usize,
    cookies: BTreeMap<String, String>,
}

impl Browser<'_> {
    fn send(&mut self, method: &str, path: &str, form: &str) -> Option<u16> {
        let cookies: Vec<String> =
            self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nCookie: {}\r\n\
             Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
            cookies.join("; "),
            form.len()
        );
        let address = format!("10.77.0.1{}:8080", self.node);
        let answer = self.lab.inside_node(1, || {
            let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, Vec::new());
            stream
                .write_all(request.as_bytes())
                .and_then(|()| stream.read_to_end(&mut answer))
                .ok()?;
            Some(String::from_utf8_lossy(&answer).into_owned())
        })?;
        let head = answer.split_once("\r\n\r\n")?.0;
        let set = head.lines().filter(|line| line.to_ascii_lowercase().starts_with("set-cookie: "));
        let set =
            set.filter_map(|line| line["set-cookie: ".len()..].split(';').next()?.split_once('='));
        self.cookies.extend(set.map(|(name, value)| (name.into(), value.into())));
        head.split(' ').nth(1)?.parse().ok()
    }

    /// Gitea keeps a login in the memory of one process, so a second copy would not know it.
    fn stays_logged_in(&mut self, requests: usize) {
        until("the login page answers", || self.send("GET", "/user/login", "") == Some(200));
        assert_eq!(self.send("GET", "/user/settings/keys", ""), Some(303));
        assert_eq!(
            self.send("POST", "/user/login", "user_name=tester&password=tester-password"),
            Some(303)
        );
        for count in 0..requests {
            assert_eq!(self.send("GET", "/user/settings/keys", ""), Some(200), "request {count}");
        }
    }
}

fn lab() -> Lab {
    let lab = Lab::with_images(3, Images::Web).joined().with_gluster();
    lab.on_node(1, &format!("chown 1000:1000 {SHARED}"));
    lab
}

/// How many connections a task's network has accepted so far.
fn accepted(task: &crate::lab::Task) -> usize {
    let table = std::fs::read_to_string(format!("/proc/{}/net/snmp", task.pid)).unwrap();
    table
        .lines()
        .filter(|line| line.starts_with("Tcp:"))
        .nth(1)
        .unwrap()
        .split(' ')
        .nth(6)
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs root, Docker and micromamba"]
fn long_three_replicas_of_gitea_keep_one_login_behind_haproxy_and_traefik() {
    let lab = lab();
    for example in ["haproxy", "traefik"] {
        assert!(lab.example("up", example).contains("It serves on port 8080"));
        let holder = await_holder(&lab, 3);
        let mut browser = Browser { lab: &lab, node: 2, cookies: BTreeMap::new() };
        browser.stays_logged_in(1000);
        let tasks = lab.tasks();
        assert_eq!(tasks.iter().filter(|task| task.process("gitea").is_some()).count(), 1);
        assert!(tasks.iter().all(|task| accepted(task) > 200), "each replica carries a share");

        lab.slotinit(&holder, "handover").ok();
        until("it has moved", || {
            assert_eq!(browser.send("GET", "/api/healthz", ""), Some(200));
            lab.tasks()
                .iter()
                .any(|task| *task != holder && task.get("/primary").is_some_and(|it| it.0 == 200))
        });
        lab.example("down", example);
        until("the tasks are gone", || lab.tasks().is_empty());
    }
}

#[test]
#[ignore = "needs root, Docker and micromamba"]
fn long_the_jenkins_stack_outlives_its_holders_node_with_gitea_in_its_place() {
    let lab = lab();
    let service = json!({
        "image": "slotinit/gitea",
        "environment": {
            "SLOTINIT_VOLUME": "/var/jenkins_home",
            "SLOTINIT_READY": "http://:8080/user/login",
            "GITEA_WORK_DIR": "/var/jenkins_home",
            "GITEA_APP_INI": "/var/jenkins_home/app.ini",
            "HOME": "/var/jenkins_home/git",
            "HTTP_PORT": "8080",
        },
        "deploy": {"placement": {"constraints": ["node.role == worker"]}},
    });
    let home = json!({"driver_opts": {"type": "none", "o": "bind", "device": SHARED}});
    lab.deploy_stack(
        "jenkins_jenkins",
        &["jenkins/stack.yml"],
        json!({"services": {"jenkins": service}, "volumes": {"home": home}}),
    );
    let holder = await_holder(&lab, 2);
    let standby =
        get("there is a standby", || lab.tasks().into_iter().find(|task| *task != holder));
    let mut browser = Browser { lab: &lab, node: standby.node, cookies: BTreeMap::new() };
    browser.stays_logged_in(50);

    lab.crash([holder.node]);
    lab.await_reason(standby.node, "holder-silent");
    assert_eq!(
        browser.send("GET", "/api/healthz", ""),
        Some(200),
        "a request waits out the takeover"
    );
    browser.cookies.clear();
    browser.stays_logged_in(50);
}

#[test]
#[ignore = "needs root, Docker and micromamba"]
fn long_an_unmodified_image_runs_under_single_through_install() {
    let lab = lab();
    let search =
        "run --rm --entrypoint find gitea/gitea:1.25-rootless /usr /etc /opt -name slotinit*";
    assert_eq!(lab.docker(1, search).out, "");
    lab.example("up", "unmodified");
    let holder = await_holder(&lab, 2);
    let standby = lab.tasks().into_iter().find(|task| *task != holder).unwrap();
    Browser { lab: &lab, node: standby.node, cookies: BTreeMap::new() }.stays_logged_in(20);
    assert!(standby.process("gitea").is_none());
}
