//! The replica set, as one running member sees it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use bson::{RawDocument, rawdoc};

use super::set::{self, engine_of, seat_of};
use super::wire::{Client, each, number};
use super::{NOT_FOUNDED, PORT, position};
use crate::core::VoterView;
use crate::core::{EngineView, Progress, SeatId};
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

const PRIMARY: i64 = 1;
const SECONDARY: i64 = 2;
/// A secondary that is this many seconds behind the primary is catching up.
const MOST_LAG: u32 = 30;

pub(super) struct MongoObserver {
    client: Client,
    seat: SeatId,
    /// The member is to be the set's only one, and has not been seen to be that yet.
    awaits_founding: Rc<Cell<bool>>,
    /// No other member's oplog goes back as far as this member's last entry.
    is_off_the_oplog: bool,
}

#[async_trait(?Send)]
impl Observer for MongoObserver {
    async fn observe(&mut self, _: &Members) -> Result<Observation, EngineError> {
        if self.awaits_founding.get() {
            if !self.is_only_member().await? {
                return Ok(Observation { awaits_finish: true, ..Observation::default() });
            }
            self.awaits_founding.set(false);
        }
        let view = self.view().await;
        if self.is_off_the_oplog {
            return Ok(Observation {
                view: view.ok(),
                needs_full_copy: true,
                ..Observation::default()
            });
        }
        view.map(Observation::from)
    }
}

impl MongoObserver {
    pub fn new(client: Client, seat: SeatId, awaits_founding: Rc<Cell<bool>>) -> Self {
        Self { client, seat, awaits_founding, is_off_the_oplog: false }
    }

    async fn is_only_member(&mut self) -> Result<bool, EngineError> {
        let config = set::config_if_any(&mut self.client).await;
        // A server that is still starting is unreachable, which is worth no warning.
        if let Err(error) = &config
            && !matches!(error, EngineError::Unreachable(_))
        {
            log::warn!("{NOT_FOUNDED}: {error}");
        }
        Ok(config?.is_some_and(|config| set::has_only(&config, self.seat)))
    }

    async fn view(&mut self) -> Result<EngineView, EngineError> {
        let status = self.client.query(rawdoc! {"replSetGetStatus": 1}).await?;
        let config = set::config(&mut self.client).await?;
        let mut list = VoterView::default();
        let mut members = BTreeMap::new();
        for member in each(&config, "members") {
            // One that a person has added has no seat. It counts all the same, and can be forgotten.
            let seat = seat_of(member).unwrap_or(SeatId(number(member, "_id").unwrap_or(0) as u64));
            if number(member, "votes") == Some(0) {
                list.learners.insert(engine_of(member));
            }
            let host = member.get_str("host").unwrap_or_default();
            list.names.insert(seat, host.trim_end_matches(&format!(":{PORT}")).into());
            members.insert(engine_of(member), seat);
        }
        let own = each(&status, "members").find(|member| member.get_bool("self").is_ok());
        let own = own.ok_or_else(|| EngineError::failed("the status lacks this member"))?;
        let primary =
            each(&status, "members").find(|member| number(member, "state") == Some(PRIMARY));
        let time =
            |member: &RawDocument| member.get_document("optime").ok()?.get_timestamp("ts").ok();
        let seconds = |member| time(member).map_or(0, |time| time.time);
        let me = engine_of(own);
        let state = number(own, "state");
        list.term = number(&status, "term").unwrap_or(0).max(0) as u64;
        if state == Some(PRIMARY) {
            let hello = self.client.query(rawdoc! {"hello": 1}).await?;
            list.leads = hello.get_bool("isWritablePrimary").unwrap_or(false);
        }
        self.is_off_the_oplog = primary.is_some() && status.get_bool("tooStale").unwrap_or(false);
        let lags = primary.is_some_and(|primary| seconds(own) + MOST_LAG < seconds(primary));
        let learns = lags || list.learners.contains(&me);
        Ok(EngineView {
            evicted: None,
            quorum: list.leads || (state == Some(SECONDARY) && primary.is_some()),
            progress: if learns { Progress::CatchingUp } else { Progress::Synced },
            position: time(own).map_or(0, |time| position(list.term, time)),
            origin: String::new(),
            me,
            members,
            list: Some(list),
        })
    }
}
