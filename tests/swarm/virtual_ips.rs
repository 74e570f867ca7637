//! Swarm's default endpoint mode and its ingress mesh, which need IPVS in the kernel. A guest
//! kernel also has a clock that a test may set.

use serde_json::json;

use crate::common::{sh, until};
use crate::conformance::{Cluster, VALKEY};
use crate::lab::{Images, address, guest};

#[test]
#[ignore = "needs root, Docker and QEMU"]
fn long_a_stack_with_a_virtual_ip_and_an_ingress_port_outlives_its_primary() {
    guest::run(Images::Engine(VALKEY.image), || {
        let cluster = Cluster::new(VALKEY, 2);
        // The members stay beside their disks. The other node has a client, and a door of the mesh.
        cluster.label(1, false);
        // Under emulation, Docker takes seconds to start each health check.
        let changes = json!({
            "deploy": {"endpoint_mode": "vip"}, "ports": ["7000:6380"], "healthcheck": {"interval": "30s"},
        });
        cluster.deploy_with(changes, json!({"environment": {"FORWARDED": "yes", "PACE": "4"}}));
        let tasks = cluster.audit(3);
        let resolved = cluster.shell(&tasks[0], "getent hosts db").ok();
        let virtual_ip = resolved.split(' ').next().unwrap();
        assert!(tasks.iter().all(|task| task.member()["address"] != virtual_ip));

        // A client outside the Swarm comes in through the other node.
        let is_answered_from_outside = |node: usize| {
            let ask = r#"exec 3<>"/dev/tcp/$1/7000" && printf 'PING\r\n' >&3 && timeout 20 head -n 1 <&3"#;
            let from_outside = || sh(&format!("({ask}) || true"), &[&address(node)]);
            cluster.inside_node(3 - node, from_outside).starts_with("-NOAUTH")
        };
        let await_mesh =
            || until("the mesh answers", || cluster.numbers().all(is_answered_from_outside));
        await_mesh();

        let primary = cluster.primary();
        primary.signal(nix::sys::signal::Signal::SIGKILL);
        until("another task leads", || cluster.primary() != primary);
        cluster.audit(3);
        cluster.roll(|| cluster.update("--force"));
        await_mesh();

        // Swarm's certificates begin an hour before they are made, so the clock goes back less.
        let primary = cluster.primary();
        for jump in ["+1 day", "-1 day -30 minutes"] {
            guest::move_clock(jump);
            cluster.audit(3);
            assert_eq!(cluster.primary(), primary);
        }
    });
}
