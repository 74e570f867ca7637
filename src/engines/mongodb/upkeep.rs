//! The regular work of an open member: the data's version, and what a default write waits for.

use bson::{RawDocument, RawDocumentBuf, rawdoc};

use super::set;
use super::wire::{Client, number};
use crate::core::Duty;
use crate::core::timing;
use crate::engines::support::series;
use crate::engines::support::upkeep::Round;
use crate::error::EngineError;
use crate::storage::Version;

pub(super) const ALLOW_UNSAFE: &str = "MONGO_ALLOW_UNSAFE";
const JOURNAL: &str = "writeConcernMajorityJournalDefault";

/// Only the primary has work to do.
pub(super) async fn round(
    mut client: Client,
    own: Version,
    allows_unsafe: bool,
    duty: Duty,
) -> Result<Round, EngineError> {
    let hello = client.call("admin", rawdoc! {"hello": 1}, timing::PROBE).await?;
    if hello.get_bool("isWritablePrimary").unwrap_or(false) {
        if !allows_unsafe {
            keep_writes_safe(&mut client).await?;
        }
        if duty.all_synced && duty.one_version {
            raise_compatibility(&mut client, own).await?;
        }
    }
    Ok(Round { risks: Vec::new(), pause: timing::INVENTORY })
}

/// Without this, the next upgrade could not open the data. It closes no way back, since no seat is
/// ever opened by an older series than its last.
async fn raise_compatibility(client: &mut Client, own: Version) -> Result<(), EngineError> {
    let ask = rawdoc! {"getParameter": 1, "featureCompatibilityVersion": 1};
    let answer = client.call("admin", ask, timing::PROBE).await?;
    let Some(raise) = raise_command(&answer, own) else { return Ok(()) };
    client.call("admin", raise, timing::ACTION).await?;
    let [major, minor] = own;
    log::info!(
        "raised the feature compatibility version to {major}.{minor}, which every member runs"
    );
    Ok(())
}

/// `None` unless the answer shows that the data's version is older than this member's.
fn raise_command(answer: &RawDocument, own: Version) -> Option<RawDocumentBuf> {
    let stored = answer.get_document("featureCompatibilityVersion").ok()?;
    if series(stored.get_str("version").ok()?)? >= own {
        return None;
    }
    let version = format!("{}.{}", own[0], own[1]);
    let mut raise = rawdoc! {"setFeatureCompatibilityVersion": version.as_str()};
    if own >= [7, 0] {
        raise.append(bson::raw::cstr!("confirm"), true);
    }
    Some(raise)
}

/// MongoDB's own defaults are safe. Others come with adopted data, or with a command from elsewhere.
async fn keep_writes_safe(client: &mut Client) -> Result<(), EngineError> {
    let defaults = client.call("admin", rawdoc! {"getDefaultRWConcern": 1}, timing::PROBE).await?;
    if let Some(concern) = safer_concern(&defaults) {
        let change = rawdoc! {"setDefaultRWConcern": 1, "defaultWriteConcern": concern};
        client.call("admin", change, timing::STATEMENT).await?;
        log::warn!(
            "the default write concern could lose writes, and is \"majority\" again. Set \
             {ALLOW_UNSAFE}=yes to choose your own"
        );
    }
    let answer = client.call("admin", rawdoc! {"replSetGetConfig": 1}, timing::PROBE).await?;
    let config = answer.get_document("config").map_err(EngineError::failed)?;
    if config.get_bool(JOURNAL).is_ok_and(|journal| !journal) {
        let mut config = set::next_config(config)?;
        config.insert(JOURNAL, true);
        let config = RawDocumentBuf::try_from(&config).map_err(EngineError::failed)?;
        client.call("admin", rawdoc! {"replSetReconfig": config}, timing::STATEMENT).await?;
        log::warn!("{JOURNAL} is on again. Set {ALLOW_UNSAFE}=yes to do without it");
    }
    Ok(())
}

/// `None` if a default write already waits for a majority's disks, or for members that the user has tagged.
fn safer_concern(defaults: &RawDocument) -> Option<RawDocumentBuf> {
    let concern = defaults.get_document("defaultWriteConcern").ok()?;
    let is_weak = number(concern, "w").is_some() || concern.get_bool("j").is_ok_and(|it| !it);
    if !is_weak {
        return None;
    }
    Some(rawdoc! {"w": "majority", "wtimeout": number(concern, "wtimeout").unwrap_or(0)})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_that_can_lose_a_write_is_replaced_and_keeps_its_time_limit() {
        let safer = |concern| safer_concern(&rawdoc! {"defaultWriteConcern": concern});
        assert_eq!(safer(rawdoc! {"w": "majority", "wtimeout": 0}), None);
        for weak in
            [rawdoc! {"w": 1, "wtimeout": 9}, rawdoc! {"w": "majority", "j": false, "wtimeout": 9}]
        {
            assert_eq!(safer(weak), Some(rawdoc! {"w": "majority", "wtimeout": 9_i64}));
        }
    }

    #[test]
    fn only_a_compatibility_version_that_is_known_to_be_older_is_raised() {
        let raise = |stored: &str, own| {
            raise_command(&rawdoc! {"featureCompatibilityVersion": {"version": stored}}, own)
        };
        assert_eq!(raise("5.0", [6, 0]), Some(rawdoc! {"setFeatureCompatibilityVersion": "6.0"}));
        let confirmed = rawdoc! {"setFeatureCompatibilityVersion": "7.0", "confirm": true};
        assert_eq!(raise("6.0", [7, 0]), Some(confirmed));
        for stored in ["7.0", "8.0", "10.0", ""] {
            assert_eq!(raise(stored, [7, 0]), None, "{stored}");
        }
        assert_eq!(raise_command(&rawdoc! {"ok": 1}, [7, 0]), None);
    }
}
