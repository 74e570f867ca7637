//! The JSON of `/events`, of `slotinit events --json`, and of a seat's `events.json`.

use serde::{Deserialize, Serialize};

use crate::core::timeline;

encoded_as!(timeline::Event => Event);

#[derive(Serialize, Deserialize)]
struct Event {
    time: String,
    member: String,
    kind: String,
    text: String,
}

impl From<timeline::Event> for Event {
    fn from(event: timeline::Event) -> Self {
        let timeline::Event { time, member, kind, text } = event;
        Self { time: format!("{time:.3}"), member, kind: kind.to_string(), text }
    }
}

impl TryFrom<Event> for timeline::Event {
    type Error = jiff::Error;

    fn try_from(Event { time, member, kind, text }: Event) -> Result<Self, jiff::Error> {
        Ok(Self { time: time.parse()?, member, kind: kind.as_str().into(), text })
    }
}

#[cfg(test)]
mod tests {
    use super::timeline::{Event, EventKind};

    #[test]
    fn each_kind_is_read_as_it_was_written_and_so_is_one_of_a_later_version() {
        for kind in EventKind::KNOWN.iter().map(EventKind::as_str).chain(["later"]) {
            let json = format!(
                r#"{{"time":"2026-12-31T14:05:09.100Z","member":"a","kind":"{kind}","text":"b"}}"#
            );
            let event: Event = serde_json::from_str(&json).unwrap();
            assert_eq!(serde_json::to_string(&event).unwrap(), json);
        }
    }
}
