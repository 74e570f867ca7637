//! The promises, as they are checked for every protocol.
//!
//! Three more are noticed as they break: a second engine on a seat and the deletion of a write's
//! last copy in `fakes`, and a takeover from a task that runs in `world::lease`.

use super::world::World;

/// The promise that is broken, if any.
pub fn broken_promise(world: &World) -> Option<&'static str> {
    world.engines.broken.or_else(|| changed_foreign_disk(world)).or_else(|| wrong_service(world))
}

fn wrong_service(world: &World) -> Option<&'static str> {
    let engines = &world.engines;
    let mut serving_epoch = None;
    for (index, disk) in engines.disks.iter().enumerate() {
        let Some(log) = engines.kind.fake().serving_log(engines, index) else { continue };
        let epoch = disk.engine.as_ref().map(|engine| engine.epoch);
        if *serving_epoch.get_or_insert(epoch) != epoch {
            return Some("two clusters take writes");
        }
        if engines.owed.iter().any(|write| !log.contains(write)) {
            return Some("the cluster serves without an acknowledged write");
        }
    }
    None
}

fn changed_foreign_disk(world: &World) -> Option<&'static str> {
    let mut seats = world.folders.iter().zip(&world.engines.disks);
    let has_changed = seats.any(|(folder, disk)| {
        folder.sealed.as_deref().is_some_and(|(record, data)| {
            folder.record.as_ref().map(|it| &it.membership) != Some(&record.membership)
                || disk.data != *data
        })
    });
    has_changed.then_some("another cluster's disk was changed")
}
