//! What each of a node's steps does to the world.

use super::{ADDRESS, World};
use crate::core::EngineId;
use crate::core::engine::StartSpec;
use crate::core::exit::Exit;
use crate::core::replication::ReplicaOp;
use crate::core::step::{Contents, DiskOp, EngineOp, HookOp, NetOp, Outcome, Step, StepResult};
use crate::core::volume::Room;
use crate::error::EngineError;
use crate::verify::fakes::{Kind, no_answer};

const DATA_BYTES: u64 = 1 << 30;

impl World {
    pub fn perform(&mut self, task: usize, step: Step) -> StepResult {
        if self.task(task).held_leases.keys().any(|disk| self.folders[*disk].holder != Some(task)) {
            self.engines.broken = Some("a task goes on after another has taken its seat");
            return Ok(Outcome::Done);
        }
        match step {
            Step::Lease(op) => return Ok(self.lease(task, op)),
            Step::Save(folder, record) => {
                let disk = self.held_disk(task, &folder);
                self.folders[disk].record = Some((*record).into());
            }
            Step::Disk(folder, op) => {
                return Ok(self.change_disk(self.held_disk(task, &folder), op));
            }
            Step::Inventory => return Ok(Outcome::Inventory(Vec::new())),
            Step::Prune(..) => unreachable!("the inventory has nothing to prune"),
            Step::Engine(op) => return self.run_engine(task, op),
            Step::StartProgram(folder) => self.start(task, &folder, None),
            Step::Stop(limit) => {
                let disk = self.task_mut(task).disk.take();
                let is_abrupt = limit.is_zero() && self.engines.kind == Kind::Elected;
                match disk {
                    Some(disk) if is_abrupt => self.engines.crash(disk),
                    Some(disk) => self.engines.stop(disk),
                    None => {}
                }
                return Ok(Outcome::Stopped(disk.map(|_| Exit(0))));
            }
            Step::Hook(HookOp::StopSidecars) => {
                // This kills all that still uses the seat, such as a program whose start was abandoned.
                self.task_mut(task)
                    .disk
                    .take()
                    .into_iter()
                    .for_each(|disk| self.engines.crash(disk));
            }
            Step::Hook(HookOp::Evict(holder)) => self.evict_holder(&holder.seat),
            Step::Net(NetOp::PinAddress) => return Ok(Outcome::Address(ADDRESS)),
            Step::Hook(_) | Step::Net(_) => {}
        }
        Ok(Outcome::Done)
    }

    pub fn held_disk(&self, task: usize, folder: &str) -> usize {
        let disk = self.folders.iter().position(|it| it.name == folder && it.holder == Some(task));
        disk.expect("a node names only the seats that it holds")
    }

    fn change_disk(&mut self, disk: usize, op: DiskOp) -> Outcome {
        let folder = &mut self.folders[disk];
        let is_nearly_full = self.hosts[folder.host].is_nearly_full;
        let stray = &mut self.hosts[folder.host].stray;
        let data = &mut self.engines.disks[disk].data;
        match op {
            DiskOp::Scan => {
                return Outcome::Contents(Contents {
                    has_data: data.is_some(),
                    has_stray: stray.is_some(),
                    clutter: None,
                });
            }
            DiskOp::Measure => {
                let free = if is_nearly_full { DATA_BYTES } else { u64::MAX };
                return Outcome::Room(Room { free, data: DATA_BYTES, ..Room::default() });
            }
            DiskOp::Adopt if data.is_none() => *data = stray.take(),
            DiskOp::Wipe(_) => self.engines.wipe(disk),
            DiskOp::SetAside(_) => {
                if std::mem::take(&mut folder.is_forfeit) {
                    self.write_off(&[disk]);
                }
                self.engines.set_aside(disk);
            }
            DiskOp::TakeNext(_) | DiskOp::TakeRestored(_) => {
                if let Some(next) = folder.next.take() {
                    self.engines.set_aside(disk);
                    self.engines.disks[disk].data = Some(next);
                }
            }
            DiskOp::Retire(_) => {
                folder.is_retired = true;
                self.write_off(&[disk]);
                self.engines.set_aside(disk);
            }
            DiskOp::HasMarker(marker) => return Outcome::Answer(folder.markers.contains(&marker)),
            DiskOp::SetMarker(marker, true) => _ = folder.markers.insert(marker),
            DiskOp::SetMarker(marker, false) => _ = folder.markers.remove(&marker),
            DiskOp::Adopt
            | DiskOp::CheckStray
            | DiskOp::Prepare
            | DiskOp::Flush
            | DiskOp::KeepRecord { .. } => {}
        }
        Outcome::Done
    }

    fn run_engine(&mut self, task: usize, op: EngineOp) -> StepResult {
        let fake = self.engines.kind.fake();
        match op {
            EngineOp::CanOpen { last: Some([major, _]), .. } if major != self.version[0] => {
                return Err(
                    EngineError::Config("the data is of another major version".into()).into()
                );
            }
            EngineOp::CanOpen { .. } | EngineOp::HandOverParts => {}
            EngineOp::CheckLog(folder) => {
                let data = &self.engines.disks[self.held_disk(task, &folder)].data;
                return Ok(Outcome::Answer(data.as_ref().is_none_or(|data| !data.torn)));
            }
            EngineOp::Inspect(folder) => {
                return Ok(Outcome::Inspected(
                    self.engines.inspect(self.held_disk(task, &folder))?,
                ));
            }
            EngineOp::Create(folder) => {
                let disk = self.held_disk(task, &folder);
                fake.create(&mut self.engines, disk);
            }
            EngineOp::Start(folder, spec) => self.start(task, &folder, Some(&spec)),
            EngineOp::Replica(
                ReplicaOp::Rewind(ref folder, _) | ReplicaOp::Copy(ref folder, _),
            ) => {
                let disk = self.held_disk(task, folder);
                fake.perform(&mut self.engines, disk, op)?;
            }
            EngineOp::Replica(ReplicaOp::PlanUpgrade { .. }) => return Ok(Outcome::Majors(1, 2)),
            EngineOp::Replica(ReplicaOp::PrepareUpgrade { folder, .. }) => {
                let disk = self.held_disk(task, &folder);
                self.folders[disk].next = self.engines.disks[disk].data.clone();
            }
            op => {
                let disk = self.running_disk(task).ok_or_else(no_answer)?;
                match (op, &mut self.engines.disks[disk].engine) {
                    (EngineOp::Open, Some(engine)) => {
                        engine.open = true;
                        fake.open(&mut self.engines, disk);
                    }
                    (op, _) => return Ok(fake.perform(&mut self.engines, disk, op)?),
                }
            }
        }
        Ok(Outcome::Done)
    }

    fn start(&mut self, task: usize, folder: &str, spec: Option<&StartSpec>) {
        let disk = self.held_disk(task, folder);
        self.engines.start(disk, engine_id(disk, self.folders[disk].starts), spec);
        self.folders[disk].starts += 1;
        self.task_mut(task).disk = Some(disk);
        self.task_mut(task).knows_exit = false;
    }

    /// The engines that have been started, and run no more.
    pub fn ended_engines(&self) -> impl Iterator<Item = EngineId> {
        let folders = self.folders.iter().zip(&self.engines.disks).enumerate();
        folders.flat_map(|(index, (folder, disk))| {
            (0..folder.starts - u64::from(disk.engine.is_some()))
                .map(move |start| engine_id(index, start))
        })
    }
}

fn engine_id(disk: usize, start: u64) -> EngineId {
    EngineId(format!("{disk}.{start}"))
}
