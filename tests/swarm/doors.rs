//! What a container without the secret can do, and what changing the secret costs.

use serde_json::json;

use crate::common::{run, sh, throughout, until};
use crate::lab::{CURRENT, Lab, SECRET};

const NEW_SECRET: &str = "the cluster's second secret";

#[test]
#[ignore = "needs root and Docker"]
fn a_locked_down_service_on_two_networks_keeps_out_a_container_without_the_secret() {
    let secrets = json!([{"source": "slotinit", "uid": "999", "mode": 0o400}, "db_root"]);
    let lab = Lab::galera(
        json!({"user": "999:999", "read_only": true, "networks": ["db", "apps"], "secrets": secrets}),
    );
    let member = lab.task_on(1);
    let (address, name) = (
        member.member()["address"].as_str().unwrap().to_owned(),
        member.sql("SELECT @@wsrep_cluster_name"),
    );
    assert!(lab.log().contains("Using openssl based encryption"));
    assert_eq!(lab.count("verify=0"), 0);

    // It runs inside a member's network, which is as close as any container can get.
    let intrude = |keys: &str| {
        let tls = format!(
            "socket.ssl_key={keys}/key.pem;socket.ssl_cert={keys}/cert.pem;socket.ssl_ca={keys}/ca.pem"
        );
        let options = format!(
            "--wsrep-provider-options=pc.wait_prim_timeout=PT5S;gmcast.listen_addr={}://0.0.0.0:5567;{}",
            if keys.is_empty() { "tcp" } else { "ssl" },
            if keys.is_empty() { "" } else { &tls }
        );
        let line = format!(
            "run --detach --network container:{} -v {1}:{1} --entrypoint mariadbd {CURRENT} --user=mysql --wsrep-on=ON --binlog-format=ROW \
             --wsrep-provider=/usr/lib/galera/libgalera_smm.so --wsrep-sst-method=mariabackup --wsrep-node-address={address}:5567 \
             --wsrep-cluster-name={name} --wsrep-cluster-address=gcomm://{address}:4567 {options}",
            member.container,
            lab.dir.join("files").display()
        );
        run(lab.client(1).args(line.split_whitespace())).ok()
    };
    let [real, forged] = ["real", "forged"]
        .map(|name| lab.file(&format!("{name}/key.pem"), "").replace("/key.pem", ""));
    sh(
        r#"cp /proc/$1/root/dev/shm/slotinit-*/*.pem "$2"; cd "$3"
           openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=slotinit
           cat cert.pem "$2/ca.pem" >ca.pem; chmod a+r "$2"/* *"#,
        &[&member.pid.to_string(), &real, &forged],
    );
    let view = member.variable("wsrep_cluster_conf_id");
    for keys in ["", &forged] {
        assert_ne!(lab.docker(1, &format!("wait {}", intrude(keys))).ok(), "0");
    }
    assert_eq!((member.variable("wsrep_cluster_conf_id"), lab.full_copies()), (view.clone(), 2));

    let post = |head: &str, body: &str| {
        member.http(format!("POST /peer/v1 HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap()
    };
    assert!(post("content-length: 2", "{}").contains(" 401 "));
    assert!(post("x-slotinit-signature: 00\r\ncontent-length: 2", "{}").contains(" 401 "));
    assert!(
        post("x-slotinit-signature: 00\r\ncontent-length: 9999999999", &"x".repeat(2000))
            .contains(" 413 ")
    );
    assert!(post("x-slotinit-signature: 00\r\ncontent-length: 100", "{").contains(" 408 "));
    assert!(!post(&format!("x: {}", "x".repeat(1 << 20)), "").contains(" 200 "));
    assert!(member.http(b"\x00\xff nonsense\r\n\r\n").unwrap().contains(" 400 "));
    assert!(member.http(b"GET /sta").is_some(), "a request that never ends is hung up on");
    assert!(member.http(b"POST /status HTTP/1.0\r\n\r\n").unwrap().contains(" 405 "));
    lab.docker(1, &format!("exec --user 1234 {} slotinit discard --yes", member.container))
        .fails(1, "only root or slotinit's own user");
    lab.await_cluster(3);

    // The same attempt with the real keys gets in, so it was the keys that the others lacked.
    intrude(&real);
    until("the view changes", || member.variable("wsrep_cluster_conf_id") != view);
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_secret_is_rotated_in_three_updates_and_a_swap_costs_one_member() {
    let lab = Lab::galera(json!({}));
    let load = lab.write();
    let good = lab.tasks();
    lab.secret("slotinit", NEW_SECRET);
    lab.deploy(json!({}));
    until("the newcomer cannot verify the others", || lab.log().contains("[strangers]"));
    throughout(45, "the update is held at one member", || {
        good.iter().filter(|task| task.serves()).count() == 2
    });
    lab.roll_back();
    lab.await_cluster(3);

    for secrets in
        [format!("{SECRET}\n{NEW_SECRET}"), format!("{NEW_SECRET}\n{SECRET}"), NEW_SECRET.into()]
    {
        lab.secret("slotinit", &secrets);
        lab.roll(|| lab.deploy(json!({})));
    }
    lab.slotinit(&lab.slot(2), "discard --yes").ok();
    load.audit(&lab, 3);
    assert_eq!(lab.full_copies(), 3);
}
