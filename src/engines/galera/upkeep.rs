//! The regular work of an open member: looking for tables at risk, and trimming the binary log.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::archive::trim::Trimmer;
use super::sql::Session;
use super::tables::Watcher;
use crate::core::report::Risk;
use crate::core::{Duty, timing};
use crate::engines::Upkeep;
use crate::engines::support::upkeep::Round;
use crate::error::EngineError;

struct Work {
    session: Session,
    watcher: Option<Watcher>,
    trimmer: Option<Trimmer>,
    /// What the last look at the tables has found, and until when that holds.
    risks: (Vec<Risk>, Instant),
}

pub(super) fn start(
    session: Session,
    watcher: Option<Watcher>,
    trimmer: Option<Trimmer>,
) -> Upkeep {
    let work = Work { session, watcher, trimmer, risks: (Vec::new(), Instant::now()) };
    let work = Arc::new(Mutex::new(work));
    Upkeep::start(move |duty| {
        let work = work.clone();
        async move { work.lock().await.round(duty).await }
    })
}

impl Work {
    async fn round(&mut self, duty: Duty) -> Result<Round, EngineError> {
        let mut pause = timing::SURVEY;
        if let Some(trimmer) = &mut self.trimmer {
            trimmer.round(&mut self.session, duty.log_needed_from.unwrap_or(0)).await?;
            self.session.close();
            pause = timing::RETENTION;
        }
        if let Some(watcher) = &mut self.watcher
            && (self.trimmer.is_none() || Instant::now() >= self.risks.1)
        {
            let found = watcher.round().await?;
            self.risks = (found.risks, Instant::now() + found.pause);
            pause = pause.min(found.pause);
        }
        Ok(Round { risks: self.risks.0.clone(), pause })
    }
}
