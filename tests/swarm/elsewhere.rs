//! Galera without Swarm: under Compose, and with the names and the DNS of a StatefulSet.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use nix::sys::signal::Signal;

use crate::common::{run, until};
use crate::lab::{CURRENT, Images, Lab, ROOT_PASSWORD, SECRET, project};

/// One machine with Docker, and the folder that holds the two secrets.
fn machine() -> (Lab, String) {
    let lab = Lab::with_images(1, Images::Engine("galera"));
    lab.file("db_root.secret", ROOT_PASSWORD);
    let folder = lab.file("slotinit.secret", SECRET).replace("/slotinit.secret", "");
    (lab, folder)
}

#[test]
#[ignore = "needs root, Docker and Compose"]
fn long_under_compose_three_replicas_start_and_outlive_a_full_outage() {
    let (lab, secrets) = machine();
    let compose = |line: &str| {
        let mut command = Command::new("docker-compose");
        command.current_dir(project().join("examples/compose")).env_remove("IMAGE");
        command.envs([("DOCKER_HOST", &lab.docker_host(1)), ("SECRETS", &secrets)]);
        run(command.args(["-f", "compose.yml"]).args(line.split(' '))).ok()
    };
    compose("up --detach --scale db=3");
    lab.await_cluster(3);
    let load = lab.write();
    compose("kill");
    lab.tasks();
    // New containers have new host names, and must find the old seats all the same.
    compose("rm --force");
    compose("up --detach --scale db=3");
    load.audit(&lab, 3);
    assert_eq!((lab.full_copies(), lab.count("[recovering]") > 0), (2, true));
}

/// Answers for the headless service only, by its full name, for as long as `pods` has an owner.
fn serve_dns(socket: &UdpSocket, pods: &Arc<Mutex<Vec<Ipv4Addr>>>) {
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut buffer = [0; 1500];
    while Arc::strong_count(pods) > 1 {
        let Ok((length, client)) = socket.recv_from(&mut buffer) else { continue };
        let question = Message::from_vec(&buffer[..length]).unwrap();
        let query = question.queries[0].clone();
        let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
        if query.name().to_ascii().to_lowercase() != "db-peers.shop.svc.cluster.local." {
            answer.metadata.response_code = ResponseCode::NXDomain;
        } else if query.query_type() == RecordType::A {
            let record = |address: &Ipv4Addr| {
                Record::from_rdata(query.name().clone(), 30, RData::A((*address).into()))
            };
            answer.add_answers(pods.lock().unwrap().iter().map(record));
        }
        answer.add_query(query);
        let _ = socket.send_to(&answer.to_vec().unwrap(), client);
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn long_with_a_statefulsets_names_three_pods_start_and_outlive_a_full_outage() {
    let (lab, secrets) = machine();
    let pods = Arc::new(Mutex::new(Vec::new()));
    let (socket, listed) =
        (lab.inside_node(1, || UdpSocket::bind("10.77.0.11:53").unwrap()), pods.clone());
    std::thread::spawn(move || serve_dns(&socket, &listed));
    let start = |ordinal: usize| {
        let line = format!(
            "run --detach --no-healthcheck --hostname db-{ordinal} --dns 10.77.0.11 --dns-option ndots:5 \
             --dns-search svc.cluster.local --dns-search shop.svc.cluster.local -v data-db-{ordinal}:/var/lib/mysql \
             -v {secrets}:/secrets -e KUBERNETES_SERVICE_HOST=unused -e SLOTINIT_PEERS=db-peers \
             -e SLOTINIT_SECRET_FILE=/secrets/slotinit.secret -e MARIADB_ROOT_PASSWORD_FILE=/secrets/db_root.secret {CURRENT}"
        );
        let id = lab.docker(1, &line).ok();
        let address = lab
            .docker(1, &format!("inspect --format {{{{.NetworkSettings.IPAddress}}}} {id}"))
            .ok();
        pods.lock().unwrap().push(address.parse().unwrap());
    };
    [2, 1].into_iter().for_each(start);
    until("they wait for the first pod", || {
        lab.log().contains("The first start waits for slot 1.")
    });
    start(0);
    let tasks = lab.await_cluster(3);
    let status = tasks[0].status().unwrap();
    assert!(
        status["cluster"] == "db"
            && status["members"][0]["name"] == "db-0"
            && status["members"][0]["slot"] == 1
    );

    let load = lab.write();
    tasks.iter().for_each(|task| task.signal(Signal::SIGKILL));
    until("all are gone", || lab.docker(1, "ps --quiet").ok().is_empty());
    pods.lock().unwrap().clear();
    (0..3).for_each(start);
    load.audit(&lab, 3);
    assert_eq!((lab.full_copies(), lab.count("[recovering]") > 0), (2, true));
}
