//! What is written comes back, what the release wrote is read, and what is newer is kept.

use std::fmt::Debug;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use proptest::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json, to_value};

use super::peer_v1::Answer;
use super::{backup_v1, samples};
use crate::api::status::{LeaseKind, MemberState, Status};
use crate::api::summary::Summary;
use crate::core::backup::Time;
use crate::core::lease::{ClaimRecord, Family};
use crate::core::record::Record;
use crate::core::registry::RegistryChange;
use crate::core::report::Report;
use crate::core::single::{SingleReport, SingleState};
use crate::core::volume::Kind;
use crate::core::{Membership, ReasonCode, SeatId, SeatState};
use crate::storage::envelope;
use crate::verify::fuzz::{fuzz, fuzz_text};

/// Whether `new` has all that `old` has. Fields may have been added since.
pub fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    let text = serde_json::to_string(&value).unwrap();
    let read: T = serde_json::from_str(&text).unwrap();
    assert_eq!(read, value);
    // Equality passes over unknown fields, and the text does not.
    assert_eq!(serde_json::to_string(&read).unwrap(), text);
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn what_is_stored_comes_back(record in samples::record(), claim in samples::claim()) {
        assert_round_trip(record);
        assert_round_trip(claim);
    }

    #[test]
    fn what_is_sent_comes_back(report in samples::report(), single in samples::single_report()) {
        assert_round_trip(report);
        assert_round_trip(single);
    }

    #[test]
    fn a_status_comes_back(status in samples::status()) {
        assert_round_trip(status);
    }
}

/// A recorded report of a member that is catching up, and whose membership has every level.
fn recorded_report() -> Value {
    let answer = include_str!("../../tests/formats/exchange-1.txt").lines().nth(3).unwrap();
    let mut report = answer.parse::<Value>().unwrap()["report"].take();
    report["task"]["seats"][0]["membership"]["promise"] =
        json!({"epoch": 1, "run": "0000000000000001"});
    report
}

fn record_with(membership: &Value) -> Value {
    let mut record: Value =
        envelope::decode(include_bytes!("../../tests/formats/seat-1.json")).unwrap();
    record["membership"] = membership.clone();
    record
}

fn rewritten(record: &Record) -> Value {
    envelope::decode(&envelope::encode(record)).unwrap()
}

/// Gives each of the objects at `paths` a field that this version does not know.
fn add_fields(value: &mut Value, paths: &[&str]) {
    for path in paths {
        value.pointer_mut(path).unwrap()["later"] = json!({"at": path, "with": [u64::MAX, null]});
    }
}

const MEMBERSHIP: &str = "/task/seats/0/membership";
const COPIED_LEVELS: [&str; 4] =
    ["/history/0", "/roster/2ba9beb581696667", "/notes/register", "/notes/register/places/1"];
const OWN_LEVELS: [&str; 4] = ["", "/promise", "/notes", "/notes/others/2ba9beb581696667"];

fn newer_report() -> Value {
    let mut report = recorded_report();
    add_fields(report.pointer_mut(MEMBERSHIP).unwrap(), &[COPIED_LEVELS, OWN_LEVELS].concat());
    let seat = ["", "/data", "/engine", "/engine/view"];
    add_fields(&mut report["task"]["seats"][0], &seat);
    add_fields(&mut report, &["", "/task", "/task/orders", "/reason", "/role", "/stored/0"]);
    report
}

fn seat_of(report: Value) -> SeatState {
    from_value::<Report>(report).unwrap().task.seats.remove(0)
}

fn report_with(path: &str, value: Value) -> Value {
    let mut report = recorded_report();
    *report.pointer_mut(path).unwrap() = value;
    report
}

#[test]
fn a_rewritten_record_keeps_unknown_fields_at_every_level() {
    let mut stored = record_with(newer_report().pointer(MEMBERSHIP).unwrap());
    add_fields(&mut stored, &[""]);
    let mut record: Record = envelope::decode(&envelope::encode(&stored)).unwrap();
    record.membership.voter_state.disk_generation = 7;
    stored["membership"]["notes"]["beat"] = 7.into();
    assert_eq!(rewritten(&record), stored);
}

#[test]
fn a_level_that_has_only_unknown_fields_is_still_written() {
    let register = json!({"edition": 0, "places": {}, "last": 0, "pending": null, "later": 1});
    for (name, value) in [("later", json!(1)), ("register", register)] {
        let mut stored = record_with(recorded_report().pointer(MEMBERSHIP).unwrap());
        stored["membership"]["notes"] =
            json!({"beat": 0, "replaces": null, "others": {}, name: value});
        assert_eq!(rewritten(&from_value(stored.clone()).unwrap()), stored);
    }
}

#[test]
fn what_is_copied_from_a_peer_keeps_its_unknown_fields() {
    let report = newer_report();
    let (theirs, live) = (report.pointer(MEMBERSHIP).unwrap(), seat_of(report.clone()));
    let mut record: Record = from_value(record_with(theirs)).unwrap();
    record.membership = Membership::default();
    record.membership.take_registry(SeatId(1), live.membership.voter_state.registry.clone());
    record.membership.roster.clear();
    record.membership.join(SeatId(1), &live);
    let mine = &rewritten(&record)["membership"];
    for path in COPIED_LEVELS {
        assert_eq!(mine.pointer(path), theirs.pointer(path));
    }
}

#[test]
fn unknown_fields_make_no_difference_to_a_decision() {
    let [plain, newer] = [recorded_report(), newer_report()].map(from_value::<Report>);
    let (plain, newer, hasher) = (plain.unwrap(), newer.unwrap(), RandomState::new());
    assert_eq!(plain, newer);
    assert_eq!(hasher.hash_one(&plain), hasher.hash_one(&newer));
    let registry = |report: Report| report.task.seats[0].membership.voter_state.registry.clone();
    assert!(registry(plain).cmp(&registry(newer)).is_eq());
}

#[test]
fn an_engine_in_an_unknown_state_may_be_live_and_is_not_relied_on() {
    for (path, value) in [
        ("/task/seats/0/engine", json!({"state": "later", "since": 1})),
        ("/task/seats/0/engine/gate", json!("later")),
        ("/task/seats/0/engine/gate", json!({"later": 1})),
    ] {
        let seat = seat_of(report_with(path, value));
        assert!(seat.may_be_live() && !seat.is_live() && seat.position().is_none());
    }
}

#[test]
fn a_member_with_unknown_progress_is_live_and_does_not_serve() {
    let mut report = report_with("/task/seats/0/engine/view/progress", json!("later"));
    report["task"]["seats"][0]["engine"]["gate"] = "open".into();
    let seat = seat_of(report);
    assert!(seat.is_live() && !seat.serves());
}

#[test]
fn unknown_data_is_not_empty_and_has_no_position() {
    let mut report = report_with("/task/seats/0/data", json!({"state": "later", "position": 9}));
    report["task"]["seats"][0]["engine"] = json!({"state": "stopped"});
    let seat = seat_of(report);
    assert!(!seat.data.is_empty() && seat.position().is_none());
}

#[test]
fn an_unknown_change_stays_pending_until_it_is_replaced() {
    let (path, change) = ("/membership/notes/register/pending", json!({"later": [1, 2]}));
    let seat = seat_of(report_with(&format!("/task/seats/0{path}"), change.clone()));
    assert_eq!(seat.membership.voter_state.registry.pending, Some(RegistryChange::Unknown));
    let mut record: Record =
        from_value(record_with(recorded_report().pointer(MEMBERSHIP).unwrap())).unwrap();
    record.membership = seat.membership;
    assert_eq!(rewritten(&record).pointer(path), Some(&change));
    record.membership.voter_state.registry.pending = None;
    assert_eq!(rewritten(&record).pointer(path), Some(&Value::Null));
}

#[test]
fn an_unknown_folder_is_neither_free_nor_set_aside() {
    let report: Report = from_value(report_with("/stored/0/kind", json!("later"))).unwrap();
    assert_eq!(report.stored[0].kind, Kind::Seat);
}

#[test]
fn an_unknown_reason_keeps_its_code_and_is_not_quoted_in_public() {
    let Report { reason, .. } = from_value(report_with("/reason/code", json!("later"))).unwrap();
    assert_eq!(reason.code, ReasonCode::Other("later".into()));
    assert!(!reason.is_at_rest());
    assert_ne!(reason.clone().without_raw_text().text, reason.text);
}

#[test]
fn a_holder_in_an_unknown_state_may_be_running_the_program() {
    let state = |lease: Option<u64>| {
        let report = json!({
            "run": "01", "cluster": "", "name": "", "slot": 1, "state": "later", "lease": lease,
            "used": true, "on_trial": false, "reason": recorded_report()["reason"], "later": 1,
        });
        from_value::<SingleReport>(report).unwrap().state
    };
    assert_eq!((state(Some(1)), state(None)), (SingleState::Starting, SingleState::Unknown));
}

#[test]
fn a_claim_from_an_unknown_mount_gets_every_precaution() {
    let mut claim: Value =
        envelope::decode(include_bytes!("../../tests/formats/claim-1.json")).unwrap();
    add_fields(&mut claim, &["", "/reach", "/holder"]);
    claim["reach"]["family"] = "later".into();
    assert_eq!(from_value::<ClaimRecord>(claim.clone()).unwrap().mount.family, Family::Other);
    claim["reach"]["locks"] = "later".into();
    assert!(from_value::<ClaimRecord>(claim).is_err());
}

#[test]
fn a_status_keeps_unknown_words() {
    let member = json!({
        "this": true, "state": "later", "primary": false, "lease": "shared", "roster": [], "stored": [],
    });
    let written = json!({
        "cluster": "", "healthy": true, "ready": true, "primary": false,
        "reason": {"code": "later", "text": ""}, "members": [member],
    });
    let status: Status = from_value(written.clone()).unwrap();
    assert_eq!(status.members[0].state, MemberState::Other("later".into()));
    assert_eq!(status.members[0].lease, Some(LeaseKind::Other("shared".into())));
    assert!(covers(&to_value(status).unwrap(), &written));
}

/// The release has seven engines, recipes and `single`, and a second name for one engine.
const RELEASED_DRIVERS: usize = 10;

fn assert_nothing_is_lost<T: Serialize + DeserializeOwned>(path: &Path) {
    let shown = path.display();
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{shown}: {error}"));
    let mut old: Value = serde_json::from_slice(&bytes).unwrap();
    if old.get("sha256").is_some() {
        old = envelope::decode(&bytes).unwrap_or_else(|error| panic!("{shown}: {error}"));
    }
    let read: T = from_value(old.clone()).unwrap_or_else(|error| panic!("{shown}: {error}"));
    let new = to_value(read).unwrap();
    assert!(covers(&new, &old), "{shown} has\n{old}\nand is written again as\n{new}");
}

#[test]
fn what_the_release_wrote_is_read_whole_for_every_driver() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = crate::storage::files::list(&project.join("tests/formats/released-1")).unwrap();
    assert_eq!(folders.len(), RELEASED_DRIVERS);
    for folder in folders {
        assert_nothing_is_lost::<ClaimRecord>(&folder.join("claim.json"));
        assert_nothing_is_lost::<Status>(&folder.join("status.json"));
        if folder.ends_with("single") {
            assert_nothing_is_lost::<SingleReport>(&folder.join("report.json"));
        } else {
            assert_nothing_is_lost::<Record>(&folder.join("seat.json"));
            assert_nothing_is_lost::<Answer>(&folder.join("answer.json"));
        }
    }
}

/// The file of this name from each driver of the release.
fn released(name: &str) -> Vec<Vec<u8>> {
    let drivers = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/released-1"));
    let mut files: Vec<_> = drivers
        .unwrap()
        .filter_map(|driver| fs::read(driver.unwrap().path().join(name)).ok())
        .collect();
    files.sort();
    files
}

/// What has been accepted can be written, and is accepted again.
fn accepted<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let read: T = serde_json::from_slice(bytes).ok()?;
    serde_json::from_slice::<T>(&serde_json::to_vec(&read).unwrap()).unwrap();
    Some(read)
}

#[test]
fn fuzz_peer_reports() {
    fuzz(&released("answer.json"), |bytes| accepted::<Answer>(bytes).is_some());
}

#[test]
fn fuzz_records() {
    let content = |file: Vec<u8>| envelope::decode::<Value>(&file).unwrap().to_string();
    let files = released("seat.json").into_iter().chain(released("claim.json"));
    fuzz(&files.map(content).collect::<Vec<_>>(), |bytes| {
        let _ = envelope::decode::<Record>(bytes);
        accepted::<Record>(bytes).is_some() | accepted::<ClaimRecord>(bytes).is_some()
    });
}

#[test]
fn fuzz_statuses() {
    fuzz(&released("status.json"), |bytes| {
        accepted::<Status>(bytes).map(|status| Summary::of(&status, Time(1))).is_some()
    });
}

#[test]
fn fuzz_manifests() {
    let manifest = r#"{"driver":"a","engine_version":[17,5],"began":"2026-01-31T03:00:00Z",
        "ended":"2026-01-31T03:00:09Z","log":{"term":1,"offset":7,"further":0},"bytes":9,"parts":[{"bytes":4,"sha256":"ab"}]}"#;
    let piece = "00000001.0000000000000007-00000002.0000000000000009-20260131T030010Z-ab.age";
    fuzz_text(&[manifest, piece], |text| {
        accepted::<backup_v1::Manifest>(text.as_bytes()).is_some()
            | backup_v1::parse_piece(text)
                .map(|(from, to, time)| backup_v1::piece_stem(from, to, time))
                .is_some()
    });
}
