//! The README's first screen, on machines that have only Docker.

use crate::common::sh;
use crate::lab::{Lab, project};

/// Runs `examples/up galera`, and then a query with the command that it prints.
fn up_and_query(lab: &Lab, query: &str) -> (String, String) {
    let said = lab.example("up", "galera");
    let connect = said.lines().last().unwrap().replace(" -it ", " -i ");
    let answer = sh(
        &format!(r#"export DOCKER_HOST=$1; {connect} <<<"$2" | tail -n 1"#),
        &[&lab.docker_host(1), &query],
    );
    (said, answer)
}

#[test]
#[ignore = "needs root and Docker"]
fn one_command_ends_in_a_cluster_that_answers_a_query() {
    assert!(
        std::fs::read_to_string(project().join("README.md"))
            .unwrap()
            .contains("\nexamples/up galera")
    );
    let lab = Lab::new(1, |_| {});
    let (said, answer) =
        up_and_query(&lab, "CREATE DATABASE kept; SHOW STATUS LIKE 'wsrep_cluster_size'");
    assert!(
        said.contains("starts a one-node Swarm on loopback")
            && said.contains("3 of 3 members serve"),
        "{said}"
    );
    assert_eq!(answer, "wsrep_cluster_size\t3");

    lab.remove_stack();
    assert_eq!(up_and_query(&lab, "SHOW DATABASES LIKE 'kept'").1, "kept");
}

#[test]
#[ignore = "needs root and Docker"]
fn long_the_same_command_spreads_the_members_over_three_nodes() {
    let lab = Lab::swarm(3);
    lab.numbers().for_each(|node| {
        drop(lab.docker(1, &format!("node update --label-rm db node{node}")).ok())
    });
    let (said, answer) = up_and_query(&lab, "SHOW STATUS LIKE 'wsrep_cluster_size'");
    assert!(lab.numbers().all(|node| said.contains(&format!("db-node{node}"))), "{said}");
    assert_eq!(answer, "wsrep_cluster_size\t3");
}
