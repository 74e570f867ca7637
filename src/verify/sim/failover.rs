//! The order of events after a primary's host has died.

use std::time::Duration;

use super::swarm::Swarm;
use crate::core::timing;
use crate::verify::fakes::Kind;
use crate::verify::world::{Task, World};

fn leads(task: &Task) -> bool {
    task.member().is_some_and(|member| member.report(Default::default(), Vec::new()).role.leads)
}

fn find(swarm: &Swarm, is_wanted: fn(&Task) -> bool) -> Option<usize> {
    swarm.world.tasks.iter().position(|task| task.as_ref().is_some_and(is_wanted))
}

#[test]
fn under_a_registry_the_clients_leave_a_dead_primary_before_its_jobs_do() {
    for seed in 0..20 {
        let world = World::new(Kind::Together { discounts_empty_votes: true }, 3);
        let mut swarm = Swarm::new(world, fastrand::Rng::with_seed(seed), false);
        swarm.is_stormy = false;
        (0..3).for_each(|host| swarm.place(host as u32 + 1, host));
        swarm.run(Duration::from_secs(120), |_| false).unwrap();
        let primary = find(&swarm, Task::runs_primary_jobs).unwrap();
        swarm.down.push(primary);
        swarm.kill(primary);

        assert!(swarm.run(timing::HANG, |swarm| find(swarm, leads).is_some()).unwrap());
        let heir = find(&swarm, leads);
        swarm.run(timing::ROUND_STEADY, |_| false).unwrap();
        assert_eq!(find(&swarm, Task::runs_primary_jobs), None, "seed {seed}");

        swarm.run(timing::REPORT_AGE, |_| false).unwrap();
        assert_eq!(find(&swarm, Task::runs_primary_jobs), heir, "seed {seed}");
    }
}
