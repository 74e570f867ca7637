//! Galera without Swarm, under Compose.

use std::process::Command;

use crate::common::run;
use crate::lab::{Images, Lab, ROOT_PASSWORD, SECRET, project};

#[test]
#[ignore = "needs root, Docker and Compose"]
fn long_under_compose_three_replicas_start_and_outlive_a_full_outage() {
    let lab = Lab::with_images(1, Images::Engine("galera"));
    lab.file("db_root.secret", ROOT_PASSWORD);
    let secrets = lab.file("slotinit.secret", SECRET).replace("/slotinit.secret", "");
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
