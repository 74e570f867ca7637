//! The manual's smallest recipe, and each part of a larger one, around a plain web server.

use serde_json::{Value, json};

use crate::common::{feed, get, sh, until};
use crate::lab::{Images, Lab, SECRET};

/// It takes a moment to listen, so that two which start together would overlap.
const PROGRAM: &str = r#"echo "step $(date +%s%N) begins $FIRST"; python3 -c '
import http.server, time
time.sleep(2)
print("step", time.time_ns(), "listens", flush=True)
http.server.HTTPServer(("", 8080), http.server.SimpleHTTPRequestHandler).serve_forever()'"#;

fn lab() -> Lab {
    Lab::with_images(3, Images::Engine("python")).joined()
}

fn deploy(lab: &Lab, mut app: Value) {
    feed(lab.client(1).args(["secret", "create", "slotinit", "-"]), SECRET).ok();
    app["hostname"] = "app-{{.Node.Hostname}}".into();
    app["deploy"] = json!({"placement": {"max_replicas_per_node": 1}});
    lab.deploy_stack("in-turn_app", &["in-turn/stack.yml"], json!({"services": {"app": app}}));
}

fn await_three(lab: &Lab) {
    until("three serve", || {
        let tasks = lab.tasks();
        tasks.len() == 3 && tasks.iter().all(|task| task.sees_synced(3))
    });
}

/// What the programs have said, in the order of its time.
fn steps(lab: &Lab) -> Vec<String> {
    let log = lab.log();
    let mut steps: Vec<_> =
        log.lines().filter_map(|line| line.split_once(" step ")?.1.split_once(' ')).collect();
    steps.sort();
    steps.into_iter().map(|(_, step)| step.into()).collect()
}

#[test]
#[ignore = "needs root and Docker"]
fn long_replicas_start_one_at_a_time_and_only_one_is_ever_first() {
    let lab = lab();
    deploy(&lab, json!({"command": ["sh", "-c", PROGRAM]}));
    await_three(&lab);
    lab.crash(1..=3);
    lab.wipe(1);
    (1..=3).for_each(|node| lab.boot(node));
    await_three(&lab);
    let steps = get("the logs are whole", || Some(steps(&lab)).filter(|steps| steps.len() >= 12));
    let later = ["begins false", "listens"].repeat(5);
    assert_eq!(steps, [&["begins true", "listens"], &later[..]].concat());
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_tutorial_runs() {
    let lab = Lab::new(1, |_| {});
    lab.service.set("in-turn_app");
    assert!(lab.example("up", "in-turn").contains("3 of 3 members serve"));
    until("each has spoken", || (lab.count("first: true"), lab.count("first: false")) == (1, 2));
}

const WHOLE: &str = r#"
format = 1
data = "state"

[values]
token = { env = "TOKEN", secret = true }

[env]
SAID = "{{token}}"

[files]
"{{data}}/state" = "{{start}} {{token|json}} of {{count}}"

[start]
default = ["python3", "-m", "http.server", "--directory", "{{data}}", "8080"]

[probes]
ready = { http = 8080, path = "/state", expect = " of " }
primary = { run = ["grep", "-qx", "{{host}}", "/shared/primary"] }

[actions]
admit = { run = ["sh", "-c", 'echo "admit $0" >>/shared/journal', "{{member.host}}"] }
remove = { run = ["sh", "-c", 'echo "remove $0" >>/shared/journal', "{{member.host}}"] }
handover = { run = ["sh", "-c", 'echo "$0" >/shared/primary', "{{member.host}}"] }
before_stop = { run = ["sh", "-c", 'echo "it has $SAID"; false'] }
"#;

#[test]
#[ignore = "needs root and Docker"]
fn long_a_recipe_admits_removes_and_hands_over() {
    let lab = lab();
    let shared =
        std::path::PathBuf::from(lab.file("shared/primary", "member-1\n")).with_file_name("");
    lab.file("shared/recipe.toml", WHOLE);
    deploy(
        &lab,
        json!({
            "entrypoint": ["slotinit"], "command": ["--"], "volumes": [format!("{}:/shared", shared.display())],
            "environment": {"SLOTINIT_DRIVER": "/shared/recipe.toml", "TOKEN": "t0k \"en"},
        }),
    );
    await_three(&lab);
    let read = |name| std::fs::read_to_string(shared.join(name)).unwrap();
    assert_eq!(read("journal"), "admit member-2\nadmit member-3\n");
    let member = |number| {
        let said = format!("the engine starts as member-{number}");
        lab.tasks().into_iter().find(|task| lab.log_of(task).contains(&said)).unwrap()
    };
    let state = sh(r#"cat "$1"/*/*/data/state"#, &[&lab.volume(member(3).node)]);
    assert_eq!(state, r#"join "t0k \"en" of 3"#);

    let (first, third) = (member(1), member(3));
    lab.slotinit(&third, "handover").ok();
    until("the role has moved", || third.get("/primary").is_some_and(|(code, _)| code == 200));
    assert_eq!(read("primary"), "member-3\n");

    lab.crash([first.node]);
    lab.wipe(first.node);
    lab.boot(first.node);
    await_three(&lab);
    assert!(read("journal").ends_with("3\nremove member-1\nadmit member-1\n"));

    lab.remove_stack();
    assert_eq!((lab.count("it has HIDDEN"), lab.count("t0k")), (3, 0));
}
