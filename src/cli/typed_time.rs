//! A time as people type it. One that could mean two things is refused.

use jiff::civil::{self, DateTime};
use jiff::tz::Offset;

use crate::core::backup::Time;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadTime {
    #[error(
        "give a date and a time of day, such as \"2026-12-31 14:05:09\" or 2026-12-31T15:05:09+01:00, \
         or one such as \"10 minutes ago\""
    )]
    Unknown,
    #[error(
        "this container's TZ is {0}, so the time may be local or UTC. End it with Z, or with an offset such as +01:00"
    )]
    NoZone(String),
}

/// `zone` is the variable `TZ`. A part of a second is dropped.
pub fn parse(text: &str, now: Time, zone: &str) -> Result<Time, BadTime> {
    let words: Vec<&str> = crate::config::table::tidy(text).split_whitespace().collect();
    let text = words.join(" ").to_ascii_lowercase();
    if let Some(span) = text.strip_suffix(" ago") {
        let span = humantime::parse_duration(span).map_err(|_| BadTime::Unknown)?;
        return Ok(Time(now.0.saturating_sub(span.as_secs())));
    }
    let text = text.replace(" utc", "z").replace(" z", "z").replace(" +", "+").replace(" -", "-");
    // A time of day alone is today's.
    let is_today = text
        .split(['z', '+', '-'])
        .next()
        .is_some_and(|it| it.contains(':') && it.parse::<civil::Time>().is_ok());
    let text = if is_today { format!("{} {text}", now.civil().date()) } else { text };
    if let Ok(time) = text.parse::<jiff::Timestamp>() {
        return Ok(time.into());
    }
    // A date alone would be read as its first second.
    let local =
        text.parse::<DateTime>().ok().filter(|_| text.contains(':')).ok_or(BadTime::Unknown)?;
    if !["", "utc", "etc/utc", "utc0", "gmt"].contains(&zone.to_ascii_lowercase().as_str()) {
        return Err(BadTime::NoZone(zone.into()));
    }
    Offset::UTC.to_timestamp(local).map(Time::from).map_err(|_| BadTime::Unknown)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_798_725_909 + 600);

    #[test]
    fn each_usual_spelling_gives_the_same_second() {
        for text in [
            "2026-12-31T14:05:09Z",
            "2026-12-31T15:05:09+01:00",
            "2026-12-31 09:05:09.734512-05",
            "2026-12-31 15:05:09 +0100",
            " \"2026-12-31  14:05:09 UTC\"\r",
            "2026-12-31 14:05:09",
            "20261231T140509Z",
            "14:05:09",
            "10 minutes ago",
            "10m ago",
        ] {
            assert_eq!(
                parse(text, NOW, "").map(|it| it.to_string()).as_deref(),
                Ok("2026-12-31T14:05:09Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for text in
            ["2026-12-31", "12/01/2026 14:05", "yesterday", "2026-12-31 2:05 pm", "1798725909", ""]
        {
            assert_eq!(parse(text, NOW, ""), Err(BadTime::Unknown), "{text}");
        }
        assert!(matches!(parse("2026-12-31 14:05", NOW, "Europe/Berlin"), Err(BadTime::NoZone(_))));
        assert!(parse("2026-12-31 14:05+01", NOW, "Europe/Berlin").is_ok());
    }
}
