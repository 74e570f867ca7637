//! The status page's guards and the timeline, without a browser. `tests/swarm/page` has one.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::common::{sh, until};
use crate::single::start;
use crate::task::Node;

const PAGE: &str = "--storage local --page-port 8468 --page-password-file password";
const PASSWORD: &str = "pä:ss word";

/// Returns the status code and the whole answer.
fn ask(request: &str, login: Option<&str>) -> (u16, String) {
    let login = login.map(|it| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(it)));
    let (mut stream, mut answer) = (TcpStream::connect("127.0.0.1:8468").unwrap(), String::new());
    write!(stream, "{request} HTTP/1.0\r\n{}\r\n", login.unwrap_or_default()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

#[test]
#[ignore = "needs root"]
fn the_page_shows_nothing_without_its_password_and_changes_nothing_with_it() {
    let node = Node::new();
    fs::write(node.path("password"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    let task = start(&node, "hidden-name", PAGE);
    task.await_reason("running");
    let admin = format!("admin:{PASSWORD}");

    for path in ["/", "/data", "/page.js", "/status"] {
        let (code, answer) = ask(&format!("GET {path}"), None);
        assert!(code == 401 && !answer.contains("hidden-name"), "{answer}");
    }
    assert_eq!(ask("GET /data", Some(&format!("root:{PASSWORD}"))).0, 401);
    let (code, answer) = ask("GET /data", Some(&admin));
    assert!(code == 200 && answer.contains("hidden-name") && answer.contains("default-src 'none'"));
    assert_eq!(ask("POST /data", Some(&admin)).0, 405);
    for path in ["/status", "/metrics", "/single/v1", "/../etc/passwd"] {
        assert_eq!(ask(&format!("GET {path}"), Some(&admin)).0, 404, "{path}");
    }

    // A guess after the limit must not show whether it was right.
    until("guesses are refused", || {
        (0..20).any(|_| ask("GET /", Some("admin:guess")).0 == 429)
            && ask("GET /", Some(&admin)).0 == 429
    });
    assert_eq!(task.get("/health").0, 200);
    assert!(!task.log().contains(PASSWORD));
}

#[test]
#[ignore = "needs root"]
fn a_page_without_a_password_is_refused_and_no_flag_takes_one() {
    let node = Node::new();
    fs::write(node.path("password"), "\n").unwrap();
    for (options, code, why) in [
        ("--page-port 8468", 78, "needs a password"),
        (PAGE, 78, "it is empty"),
        ("--page-port 8468 --page-password hunter2", 64, "--page-password-file"),
    ] {
        let task = start(&node, "a", options);
        assert!(task.wait() == code && task.log().contains(why), "{options}");
    }
    assert!(node.journal().is_empty());
}

#[test]
#[ignore = "needs root"]
fn the_timeline_outlives_a_kill_and_a_damaged_file_stops_nothing() {
    for storage in ["--storage local", "--storage shared --lease-ttl 5s --takeover fast"] {
        let node = Node::new();
        let file = node.path("volume/.slotinit/events.json");
        let run_until_saved = |name: &str| {
            let task = start(&node, name, storage);
            let event = format!(r#""member":"{name}","kind":"election""#);
            until("it is saved", || fs::read_to_string(&file).is_ok_and(|it| it.contains(&event)));
            let events = task.slotinit("events").ok();
            task.signal("KILL");
            task.wait();
            events
        };
        run_until_saved("a");
        let events = run_until_saved("b");
        assert!(events.find("a began to serve").unwrap() < events.find("b started").unwrap());
        sh("truncate --size 20 $1", &[&file]);
        assert!(!run_until_saved("c").contains("b started"));
    }
}
