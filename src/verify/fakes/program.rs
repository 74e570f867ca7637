//! A fake of a program that cannot cluster. It runs on whatever data it finds, or on none.

use super::{Dataset, EngineStep, Engines, Fake};
use crate::core::engine::{Inspection, Members, Observation, StartSpec};
use crate::core::step::{EngineOp, Outcome};
use crate::error::EngineError;

pub(super) struct ProgramFake;

impl Fake for ProgramFake {
    fn inspect(&self, _: &Dataset) -> Inspection {
        unreachable!("nothing inspects a program's data")
    }

    fn start(&self, engines: &mut Engines, disk: usize, _: Option<&StartSpec>) {
        engines.disks[disk].data.get_or_insert_default();
    }

    fn observe(&self, engines: &Engines, disk: usize, _: &Members) -> Observation {
        Observation { is_ready: engines.engine(disk).open, ..Observation::default() }
    }

    fn perform(&self, _: &mut Engines, _: usize, op: EngineOp) -> Result<Outcome, EngineError> {
        unreachable!("a program has no step {op:?}")
    }

    fn next_step(&self, engines: &Engines, disk: usize) -> Option<EngineStep> {
        (!engines.engine(disk).open).then_some(EngineStep::BecomeReady)
    }

    fn take(&self, engines: &mut Engines, disk: usize, _: EngineStep) {
        engines.engine_mut(disk).open = true;
    }

    fn serving_log<'a>(&self, engines: &'a Engines, disk: usize) -> Option<&'a [u32]> {
        engines.disks[disk].engine.as_ref()?.open.then(|| &engines.data(disk).log[..])
    }

    fn write(&self, engines: &mut Engines, disk: usize, write: u32) {
        let data = engines.data_mut(disk);
        data.log.push(write);
        data.durable = data.log.len();
    }
}
