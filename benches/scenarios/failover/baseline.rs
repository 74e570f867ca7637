//! The same measures without slotinit. Each begins and ends with three current members.

use super::{Fault, kill_host};
use crate::benchmark::by_hand::{ByHand, others};
use crate::benchmark::haproxy::{self, Running};
use crate::benchmark::writer::Writer;
use crate::benchmark::{MEMBERS, OUTSIDE};
use crate::lab::address;

/// Sends `isMaster` to MongoDB, and expects `ismaster: true`.
const ASK_FOR_PRIMARY: &str = " option tcp-check\n tcp-check send-binary \
    3a0000000100000000000000d40700000000000061646d696e2e24636d640000000000ffffffff\
    130000001069736d6173746572000100000000\n tcp-check expect binary 69736d61737465720001\n";

fn longest_stall(writer: &Writer, client: &str) -> f64 {
    let (start, end) = writer.longest_stall(client);
    println!("{client} without slotinit: {:.2} s", end - start);
    end - start
}

/// The client goes to the members themselves, so no proxy's delay is in the figure.
pub fn update(cluster: &ByHand) -> f64 {
    let writer = cluster.writer(&["steady:member"]);
    writer.across(|| MEMBERS.into_iter().for_each(|node| cluster.restart(node)));
    longest_stall(&writer, "steady:member")
}

/// It has the port that slotinit forwards, prefers the leader, and tries another member at once if that refuses.
fn proxy(cluster: &ByHand, leader: usize) -> Running {
    let (front, back, check) = match cluster.engine.image {
        "galera" => (3307, 3306, ""),
        "mongodb" => (27018, 27017, ASK_FOR_PRIMARY),
        "etcd" => (2381, 2379, ""),
        "nats" => (4223, 4222, ""),
        "rabbitmq" => (5673, 5672, ""),
        other => panic!("HAProxy is no baseline for {other}"),
    };
    let mut listener = format!(
        "listen db\n bind :{front}\n balance first\n option redispatch 1\n{check} \
         default-server check inter 1s on-marked-down shutdown-sessions\n"
    );
    for node in [leader].into_iter().chain(others(leader)) {
        listener += &format!(" server node{node} {}:{back}\n", address(node));
    }
    let folder = &cluster.dir;
    cluster.inside_node(OUTSIDE, || haproxy::start(folder, 100, &listener))
}

/// The stall behind HAProxy, and the time that the engine's own election takes.
pub fn fail(cluster: &ByHand, fault: Fault) -> (f64, f64) {
    let victim = cluster.leader_among(&MEMBERS);
    let _proxy = proxy(cluster, victim);
    let writer = cluster.writer(&["steady:local", "eager:member"]);
    writer.across(|| match fault {
        Fault::Crash => cluster.kill(&[victim]),
        Fault::HostDeath => kill_host(cluster, victim),
    });
    let stalls = (longest_stall(&writer, "steady:local"), longest_stall(&writer, "eager:member"));
    drop(writer);
    if fault == Fault::HostDeath {
        cluster.boot(victim);
    }
    cluster.bring_back(victim);
    stalls
}

/// The script knows who led, and that nothing was written since.
pub fn outage(cluster: &ByHand) -> f64 {
    // Without slotinit, a RabbitMQ queue does not outlive an outage just after its declaration.
    cluster.writer(&["brief:member"]).await_writes();
    let leader = cluster.leader_among(&MEMBERS);
    cluster.kill(&MEMBERS);
    let writer = cluster.writer(&["eager:member"]);
    let began = cluster.start(&MEMBERS, leader);
    writer.await_writes();
    let time = writer.acknowledgements("eager:member")[0] - began;
    println!("A full outage without slotinit: {time:.2} s");
    drop(writer);
    cluster.await_current(&MEMBERS);
    time
}
