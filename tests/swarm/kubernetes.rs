//! The shipped StatefulSet, and `single` on a shared volume, on a real Kubernetes.

use serde_json::json;

use crate::common::{get, until};
use crate::lab::{
    CURRENT, Images, Kubernetes, Lab, POD_IMAGE, ROOT_PASSWORD, SECRET, SHARED, project, query,
};

fn machines() -> Lab {
    Lab::with_images(3, Images::Engine("galera"))
}

#[test]
#[ignore = "needs root, Docker and Kubernetes"]
fn long_the_statefulset_starts_is_updated_and_outlives_a_full_outage() {
    let lab = Kubernetes::on(machines());
    lab.offer_local_volumes();
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"},
        "stringData": {"slotinit": SECRET, "root": ROOT_PASSWORD},
    });
    lab.apply(&secret.to_string());
    let example = std::fs::read_to_string(project().join("examples/kubernetes/statefulset.yml"));
    lab.apply(&example.unwrap().replace(CURRENT, POD_IMAGE));
    let status = lab.await_cluster(3)[0].status().unwrap();
    let first = &status["members"][0];
    assert!(status["cluster"] == "db" && first["name"] == "db-0" && first["slot"] == 1, "{status}");
    let load = lab.write_through(3307);

    let service = lab.kubectl("get service db --output jsonpath={.spec.clusterIP}").ok();
    let await_service = || {
        until("the service leads to the primary", || {
            let ask = || query((&service, 3307), "SELECT COUNT(*) FROM audit.writes");
            lab.task_on(1).inside(ask).is_some_and(|answer| answer.is_ok())
        })
    };
    await_service();

    let tasks = lab.replace_in_turn(|| drop(lab.kubectl("rollout restart statefulset db").ok()));
    assert_eq!(tasks.len(), 3);
    tasks.iter().for_each(|task| load.await_writes_on(task));

    lab.crash(1..=3);
    [3, 1, 2].into_iter().for_each(|node| lab.boot(node));
    load.audit(&lab, 3);
    await_service();
    assert!(lab.numbers().any(|node| lab.log_on(node).contains("[recovering]")));
}

#[test]
#[ignore = "needs root, Docker and Kubernetes"]
fn long_a_pod_of_single_that_was_cut_off_never_saves() {
    let lab = Kubernetes::on(machines().with_gluster());
    let labels = json!({"app": "saver"});
    let peers = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "peers"},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": labels},
    });
    lab.apply(&peers.to_string());
    let pod = |name: &str, node: usize| {
        let variables = [("DRIVER", "single"), ("VOLUME", "/mnt/vol"), ("PEERS", "peers")]
            .map(|(name, value)| json!({"name": format!("SLOTINIT_{name}"), "value": value}));
        let container = json!({
            "name": "saver", "image": POD_IMAGE, "env": variables,
            "args": ["perl", "-e", include_str!("saver.pl").replace('$', "$$"), name],
            "volumeMounts": [{"name": "shared", "mountPath": "/mnt/vol"}],
        });
        let spec = json!({
            "nodeName": format!("node{node}"), "containers": [container], "terminationGracePeriodSeconds": 120,
            "volumes": [{"name": "shared", "hostPath": {"path": SHARED}}],
        });
        let metadata = json!({"name": name, "labels": labels});
        lab.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
                .to_string(),
        );
    };
    let await_words = |node, words| {
        get(&format!("node {node} says {words}"), || {
            Some(lab.log_on(node)).filter(|log| log.contains(words))
        })
    };
    pod("old", 1);
    await_words(1, " F started");
    pod("new", 2);
    await_words(2, "[standing-by]");
    let stale = lab.task_on(1);

    lab.cut(1);
    await_words(2, " F started");
    // The kubelet learns of this as its node returns, and then tells the stale program to stop.
    lab.kubectl("delete pod old --wait=false").ok();
    lab.heal(1);
    let mut said = String::new();
    until("the stale pod has ended", || {
        said += &lab.log_on(1);
        !lab.tasks().contains(&stale)
    });
    assert!(said.contains("[frozen]") && !said.contains(" F saving"), "{said}");
    until("its node has written all that it had", || {
        lab.on_node(1, &format!("sync -f {SHARED} && touch {SHARED}/back && echo yes || true"))
            == "yes"
    });
    assert_eq!(lab.on_node(3, &format!("cd {SHARED}; cat state; ls | grep saved || true")), "new");
}
