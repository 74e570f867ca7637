//! Captures what the released binary writes and sends, into `tests/formats/released-1`.
//! These run only with `tests/run --golden`, since the files never change once they are there.

use std::fs;
use std::path::{Path, PathBuf};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::common::{feed, get, sh};
use crate::conformance::{self, Cluster, Engine};
use crate::lab::{Images, Lab, SECRET, Task, project};

macro_rules! capture {
    ($($name:ident = $engine:ident),+) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            capture_engine(stringify!($name), conformance::$engine);
        }
    )+};
}

capture!(
    etcd = ETCD,
    galera = GALERA,
    mongodb = MONGODB,
    nats = NATS,
    patroni = POSTGRES,
    rabbitmq = RABBITMQ,
    redis = REDIS,
    valkey = VALKEY
);

fn capture_engine(driver: &str, engine: Engine) {
    let folder = unused_folder(driver);
    let cluster = Cluster::with_images(engine, 3, Images::WithRelease(engine.image));
    cluster.deploy(json!({"image": format!("{}:released", cluster.image())}));
    cluster.await_synced(3);
    // With writes behind it, the report has a position that is not zero.
    cluster.await_writes();
    capture_member(&cluster, &cluster.primary(), &folder);
}

/// The recipe of `in-turn` is the one example that is the same as in the release.
#[test]
#[ignore = "needs root and Docker"]
fn recipe() {
    let folder = unused_folder("recipe");
    let lab = Lab::with_images(3, Images::WithRelease("python")).joined();
    feed(lab.client(1).args(["secret", "create", "slotinit", "-"]), SECRET).ok();
    let app = json!({
        "image": "slotinit/python:released",
        "deploy": {"placement": {"max_replicas_per_node": 1}},
    });
    lab.deploy_stack("in-turn_app", &["in-turn/stack.yml"], json!({"services": {"app": app}}));
    let task = get("three serve", || lab.tasks().into_iter().find(|task| task.sees_synced(3)));
    capture_member(&lab, &task, &folder);
}

/// The examples of `single` need images from elsewhere, so a small server stands in for them.
#[test]
#[ignore = "needs root and Docker"]
fn single() {
    let folder = unused_folder("single");
    let lab = Lab::with_images(1, Images::WithRelease("python")).joined();
    let web = json!({
        "image": "slotinit/python:released",
        "hostname": "web-{{.Task.Slot}}",
        "environment": {
            "SLOTINIT_TASK": "{{.Task.Name}}",
            "SLOTINIT_DRIVER": "single",
            "SLOTINIT_VOLUME": "/data",
            "SLOTINIT_STORAGE": "local",
            "SLOTINIT_FORWARD": "8000:8080",
        },
        "command": ["python3", "-m", "http.server", "8080"],
        "volumes": ["web:/data"],
        "deploy": {"replicas": 2, "endpoint_mode": "dnsrr"},
    });
    lab.deploy_stack("one_web", &[], json!({"services": {"web": web}, "volumes": {"web": {}}}));
    let serves_beside_a_standby = |task: &Task| {
        task.status().is_some_and(|it| it["primary"] == true && it["members"][1].is_object())
    };
    let task = get("one serves", || lab.tasks().into_iter().find(serves_beside_a_standby));
    let files = [
        ("claim.json", highest_claim(&lab.volume(task.node).join(".slotinit"))),
        ("status.json", page(&task, "/status")),
        ("report.json", page(&task, "/single/v1")),
    ];
    save(&folder, &files);
}

fn capture_member(lab: &Lab, task: &Task, folder: &Path) {
    let name = task.member()["name"].as_str().unwrap().to_owned();
    let seat = lab.volume(task.node).join("slotinit.seats").join(name);
    let record = fs::read_to_string(seat.join("seat.json")).unwrap();
    let files = [
        ("answer.json", answer(task, &record.parse::<Value>().unwrap()["record"])),
        ("seat.json", record),
        ("claim.json", highest_claim(&seat)),
        ("status.json", page(task, "/status")),
    ];
    save(folder, &files);
}

fn highest_claim(seat: &Path) -> String {
    let claims = seat.join("claims");
    let numbers = fs::read_dir(&claims)
        .unwrap()
        .filter_map(|entry| entry.unwrap().file_name().to_str()?.parse::<u64>().ok());
    fs::read_to_string(claims.join(numbers.max().unwrap().to_string())).unwrap()
}

fn page(task: &Task, path: &str) -> String {
    let (code, body) = task.get(path).unwrap();
    assert_eq!(code, 200, "{path}: {body}");
    body
}

/// Asks as a peer would. The question names the task's own address, so that it learns no new one.
fn answer(task: &Task, record: &Value) -> String {
    let sign = |key: &[u8], text: String| {
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes()
    };
    let [driver, cluster] = ["driver", "cluster_name"].map(|name| record[name].as_str().unwrap());
    let key = sign(SECRET.as_bytes(), format!("slotinit peers {driver} {cluster}"));
    let question = json!({"nonce": "golden", "from": task.member()["address"]}).to_string();
    let signature = hex::encode(sign(&key, format!("/peer/v1 question\n{question}")));
    let request = format!(
        "POST /peer/v1 HTTP/1.0\r\nx-slotinit-signature: {signature}\r\ncontent-length: {}\r\n\r\n{question}",
        question.len()
    );
    let response = task.http(request.as_bytes()).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 "), "{response}");
    body.to_owned()
}

fn unused_folder(driver: &str) -> PathBuf {
    let folder = project().join("tests/formats/released-1").join(driver);
    assert!(!folder.exists(), "{} is captured already, and never changes", folder.display());
    folder
}

fn save(folder: &Path, files: &[(&str, String)]) {
    fs::create_dir_all(folder).unwrap();
    for (name, text) in files {
        fs::write(folder.join(name), text).unwrap();
    }
    // The scenario runs as root, and the files belong to whoever has the checkout.
    sh(r#"chown -R --reference "$1" "$2""#, &[&project(), &folder.parent().unwrap()]);
}
