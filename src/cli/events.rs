//! `slotinit events`: the cluster's timeline, with the latest event last.

use super::status::table;
use crate::api::local::{self, Request};
use crate::core::timeline::Event;
use crate::error::FatalError;

pub fn run(json: bool) -> Result<String, FatalError> {
    let events: Vec<Event> = local::ask(&Request::Events)?;
    if json {
        return Ok(serde_json::to_string(&events).expect("an event is plain data"));
    }
    let row = |Event { time, member, kind, text }| {
        vec![format!("{time:.0}"), kind.to_string(), format!("{member} {text}")]
    };
    Ok(table(&["TIME", "KIND", "EVENT"], events.into_iter().map(row).collect()))
}
