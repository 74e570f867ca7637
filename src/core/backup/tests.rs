use super::*;
use crate::core::timing;

const DAY: u64 = 86_400;
const EPOCH: &str = "1-a";

fn at((term, offset): (u64, u64)) -> LogPosition {
    LogPosition { term, offset }
}

fn full(ended: u64, position: Option<(u64, u64)>) -> Full {
    Full {
        epoch: EPOCH.into(),
        path: format!("{EPOCH}/full/{ended}"),
        driver: "any".into(),
        version: [1, 0],
        began: Time(ended - 1),
        ended: Time(ended),
        position: position.map(at),
        bytes: 1,
        stored_bytes: 1,
    }
}

fn piece(from: (u64, u64), to: (u64, u64), time: u64) -> Piece {
    let path = format!("{}.{}", to.0, to.1);
    Piece { epoch: EPOCH.into(), path, from: at(from), to: at(to), time: Time(time) }
}

fn holdings(fulls: impl Into<Vec<Full>>, pieces: impl Into<Vec<Piece>>) -> Holdings {
    let (fulls, pieces) = (fulls.into(), pieces.into());
    Holdings { epochs: vec![EPOCH.into()], fulls, pieces, ..Holdings::default() }
}

/// The end of the backup that a restore begins with, and the pieces that it applies.
fn plan(holdings: &Holdings, wanted: Option<u64>) -> Result<(u64, String), NoPoint> {
    let point = holdings.restore_point(wanted.map(Time))?;
    let pieces: Vec<&str> = point.pieces.iter().map(|piece| piece.path.as_str()).collect();
    Ok((point.full.ended.0, pieces.join(" ")))
}

fn state(holdings: &Holdings, epoch: &str, version: Version) -> BackupState {
    holdings.state(epoch, version, |time| Time(time.0 + DAY))
}

#[test]
fn a_restore_takes_the_last_backup_before_its_time_and_the_log_from_there() {
    let log: Vec<_> = (0..9).map(|n| piece((1, n * 10), (1, n * 10 + 10), 100 * n + 100)).collect();
    let holdings = holdings([full(150, Some((1, 15))), full(550, Some((1, 55)))], log);
    assert_eq!(holdings.restorable(), [(Time(150), Time(900))]);
    assert_eq!(plan(&holdings, None), Ok((550, "1.60 1.70 1.80 1.90".into())));
    assert_eq!(plan(&holdings, Some(290)), Ok((150, "1.20 1.30 1.40".into())));
    for wanted in [149, 901] {
        assert!(matches!(plan(&holdings, Some(wanted)), Err(NoPoint::OutOfRange { .. })));
    }
}

#[test]
fn two_keepers_may_ship_the_same_stretch() {
    let log =
        [piece((1, 5), (1, 30), 130), piece((1, 0), (1, 20), 120), piece((1, 5), (1, 20), 121)];
    assert_eq!(
        plan(&holdings([full(100, Some((1, 0)))], log), None),
        Ok((100, "1.20 1.30".into()))
    );
}

#[test]
fn a_backup_from_beyond_a_fork_is_not_continued_by_the_later_term() {
    let log = [piece((1, 0), (1, 50), 150), piece((1, 30), (2, 60), 200)];
    let holdings = holdings([full(100, Some((1, 10))), full(140, Some((1, 40)))], log);
    assert_eq!(plan(&holdings, None), Ok((100, "1.50 2.60".into())));
}

#[test]
fn a_gap_is_never_passed_over_and_makes_a_backup_due() {
    let log = [piece((1, 0), (1, 20), 120), piece((1, 30), (1, 40), 140)];
    let mut holdings = holdings([full(100, Some((1, 10)))], log);
    assert_eq!(plan(&holdings, None), Err(NoPoint::Gap { until: Time(120), ran: Time(140) }));
    assert!(plan(&holdings, Some(130)).is_err() && plan(&holdings, Some(120)).is_ok());
    assert_eq!(state(&holdings, EPOCH, [1, 0]).backup_due, Some(Time(140)));

    holdings.fulls.push(full(135, Some((1, 35))));
    assert_eq!(holdings.restorable(), [(Time(100), Time(120)), (Time(135), Time(140))]);
    assert_eq!(plan(&holdings, None), Ok((135, "1.40".into())));
    assert_eq!(state(&holdings, EPOCH, [1, 0]).backup_due, Some(Time(134 + DAY)));
}

#[test]
fn a_newer_backup_that_cannot_be_read_is_named() {
    let mut holdings = holdings([full(100, None)], []);
    let unusable = |fault| Unusable { path: "x".into(), began: Time(200), fault };
    holdings.unusable = vec![unusable(None)];
    assert!(plan(&holdings, None).is_ok());
    holdings.unusable = vec![unusable(Some("cut".into()))];
    let refusal = NoPoint::Unusable { fault: "cut".into(), earlier: Some(Time(100)) };
    assert_eq!((plan(&holdings, None), plan(&holdings, Some(100)).is_ok()), (Err(refusal), true));
}

#[test]
fn a_new_epoch_and_a_new_version_each_need_a_backup_and_the_first_is_tested_at_once() {
    let mut holdings = holdings([full(100, None)], []);
    let due = [(EPOCH, 1), ("2-b", 1), (EPOCH, 2)]
        .map(|(epoch, major)| state(&holdings, epoch, [major, 0]).backup_due.unwrap().0);
    assert_eq!(due, [99 + DAY, 100, 100]);
    assert_eq!(state(&holdings, EPOCH, [1, 0]).test_due, Some(Time(100)));

    for (failure, pause) in [(None, timing::TEST_RESTORE), (Some("cut".into()), timing::TEST_AGAIN)]
    {
        holdings.tests =
            vec![Test { path: "t".into(), time: Time(110), backup: "x".into(), failure }];
        assert_eq!(state(&holdings, EPOCH, [1, 0]).test_due, Some(Time(110).plus(pause)));
    }
    assert_eq!(state(&holdings, EPOCH, [1, 0]).faults().len(), 1);
}

const USUAL: Retention = Retention { days: 7, weeks: 4, months: 0 };

fn prune(holdings: &mut Holdings, now: u64) {
    let expired = holdings.expired(USUAL, EPOCH, Time(now));
    let gone: Vec<String> =
        [expired.fulls, expired.objects].concat().into_iter().map(Into::into).collect();
    holdings.fulls.retain(|full| !gone.contains(&full.path));
    holdings.pieces.retain(|piece| !gone.contains(&piece.path));
}

#[test]
fn every_second_of_the_last_days_stays_restorable_while_the_repository_stays_small() {
    let mut holdings = holdings([], []);
    for hour in 1..60 * 24 {
        let now = hour * 3600;
        holdings.pieces.push(piece((1, hour - 1), (1, hour), now));
        if hour % 24 == 3 {
            holdings.fulls.push(full(now, Some((1, hour))));
            prune(&mut holdings, now);
        }
        if hour > 8 * 24 {
            assert!(plan(&holdings, Some(now - 7 * DAY)).is_ok(), "hour {hour}");
        }
    }
    assert!(holdings.fulls.len() <= 8 + 4 && holdings.pieces.len() <= 9 * 24);
    assert!(holdings.fulls[0].ended.0 <= (60 - 21) * DAY);
}

#[test]
fn neither_a_long_outage_nor_a_wrong_clock_deletes_anything() {
    let fulls: Vec<_> = (1..8).map(|day| full(day * DAY, None)).collect();
    let mut holdings = holdings(fulls, []);
    holdings.fulls.push(full(9000 * DAY, None));
    prune(&mut holdings, 9000 * DAY);
    assert_eq!(holdings.fulls.len(), 8);
}

#[test]
fn the_last_backup_that_passed_its_test_stays() {
    let fulls: Vec<_> = (1..100).map(|day| full(day * DAY, None)).collect();
    let mut holdings = holdings(fulls, []);
    let backup = holdings.fulls[1].path.clone();
    holdings.tests =
        vec![Test { path: "t".into(), time: Time(2 * DAY), backup: backup.clone(), failure: None }];
    prune(&mut holdings, 100 * DAY);
    assert_eq!(holdings.fulls[0].path, backup);
}

#[test]
fn the_end_of_the_log_stays_though_the_first_backup_is_ahead_of_it() {
    let log = [piece((1, 0), (1, 5), 80), piece((1, 5), (1, 10), 90)];
    let mut holdings = holdings([full(100, Some((1, 15)))], log);
    prune(&mut holdings, 100);
    assert_eq!(holdings.pieces, [piece((1, 5), (1, 10), 90)]);
}

#[test]
fn the_log_of_a_backup_that_needs_another_key_stays() {
    let log = [piece((1, 0), (1, 5), 60), piece((1, 5), (1, 20), DAY + 10)];
    let mut holdings = holdings([full(DAY, Some((1, 15)))], log);
    holdings.unusable =
        vec![Unusable { path: "x".into(), began: Time(50), fault: Some("key".into()) }];
    prune(&mut holdings, DAY);
    assert_eq!(holdings.pieces.len(), 2);
}

#[test]
fn a_backup_without_a_position_does_not_hide_the_log_after_it() {
    let holdings = holdings([full(100, None)], [piece((0, 5), (0, 20), 200)]);
    assert_eq!(plan(&holdings, None), Err(NoPoint::Gap { until: Time(100), ran: Time(200) }));
}
