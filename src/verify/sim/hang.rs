//! An engine that stays in its group and is stuck.

use std::time::Duration;

use super::story::is_whole;
use super::swarm::Swarm;
use crate::core::timing;
use crate::verify::fakes::Kind;
use crate::verify::world::World;

const TO_HEAL: Duration = Duration::from_secs(600);

fn has_stuck_engine(swarm: &Swarm) -> bool {
    swarm.placements.iter().flat_map(|it| &it.runtime).any(|runtime| runtime.has_stuck_engine)
}

#[test]
fn stuck_members_of_a_group_are_started_again_and_lose_no_write() {
    for seed in 0..60 {
        let mut swarm =
            Swarm::new(World::new(Kind::Group, 3), fastrand::Rng::with_seed(seed), false);
        swarm.is_stormy = false;
        (0..3).for_each(|host| swarm.place(host as u32 + 1, host));
        swarm.run(Duration::from_secs(120), |_| false).unwrap();
        assert!(is_whole(&swarm), "seed {seed}");

        // One, two or all three members are stuck at once.
        for placement in &mut swarm.placements[..=seed as usize % 3] {
            placement.runtime.as_mut().unwrap().has_stuck_engine = true;
        }
        let are_stopped = swarm.run(2 * timing::HANG, |swarm| !has_stuck_engine(swarm));
        assert_eq!(are_stopped, Ok(true), "seed {seed}");
        assert_eq!(swarm.run(TO_HEAL, is_whole), Ok(true), "seed {seed}");
    }
}
