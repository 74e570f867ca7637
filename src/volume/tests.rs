//! Seats and records on a real file system.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::*;
use crate::checks::samples;
use crate::decide::Slot;
use crate::settings::Storage;

fn store(root: &Path, slot: u32) -> Store {
    let locate: Locate = |root| Ok(root.join("table").exists().then(|| root.to_owned()));
    let identity = (format!("db-{slot}"), Some(Slot::Number(slot)));
    Store::open(root, Some(Storage::Local), identity, None, locate).unwrap()
}

fn take(store: &Store) -> Opened<SeatDir> {
    match store.claim(&mut None, false).unwrap() {
        Claim::Taken(opened) => *opened,
        Claim::Busy(seat) => panic!("{seat} is busy"),
    }
}

fn names(folder: &Path) -> Vec<String> {
    files::list(folder).unwrap().iter().map(|path| files::name_of(path)).collect()
}

#[test]
fn each_slot_gets_its_own_seat_and_a_free_one_is_used_before_a_new_one() {
    let root = tempfile::tempdir().unwrap();
    let [one, two] = [1, 2].map(|slot| take(&store(root.path(), slot)));
    assert_eq!((one.name.as_str(), two.name.as_str()), ("db-1", "db-2"));
    drop(one);
    assert_eq!(take(&store(root.path(), 7)).name, "db-1");
}

#[test]
fn of_twenty_tasks_of_one_slot_only_one_gets_a_seat() {
    let root = tempfile::tempdir().unwrap();
    let claims: Vec<_> = std::thread::scope(|scope| {
        let racers: Vec<_> =
            (0..20).map(|_| scope.spawn(|| store(root.path(), 1).claim(&mut None, true))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap().unwrap()).collect()
    });
    assert_eq!(claims.iter().filter(|claim| matches!(claim, Claim::Taken(_))).count(), 1);
    assert_eq!(names(&root.path().join("slotinit.seats")), ["db-1"]);
}

#[test]
fn a_request_lasts_as_long_as_its_task_and_keeps_the_seat_for_it() {
    let root = tempfile::tempdir().unwrap();
    let (holder, newcomer) = (take(&store(root.path(), 1)), store(root.path(), 1));
    let mut request = None;
    assert!(matches!(newcomer.claim(&mut request, true), Ok(Claim::Busy(_))));
    assert!(holder.seat.is_wanted(false).unwrap());
    request = None;
    assert!(!holder.seat.is_wanted(false).unwrap());

    newcomer.claim(&mut request, true).unwrap();
    drop(holder);
    assert!(matches!(store(root.path(), 2).claim(&mut None, true), Ok(Claim::Busy(_))));
    assert!(matches!(newcomer.claim(&mut request, true), Ok(Claim::Taken(_))));
}

#[test]
fn a_task_waits_for_a_leavers_seat_rather_than_make_another() {
    let root = tempfile::tempdir().unwrap();
    let leaver = take(&store(root.path(), 1));
    leaver.seat.announce_leaving().unwrap();
    assert!(matches!(store(root.path(), 2).claim(&mut None, true), Ok(Claim::Busy(_))));
    drop(leaver);
    assert_eq!(take(&store(root.path(), 2)).name, "db-1");
}

#[test]
fn a_borrowed_seat_goes_to_a_task_that_needs_one() {
    let root = tempfile::tempdir().unwrap();
    let (first, second) = (store(root.path(), 1), store(root.path(), 2));
    let _own = take(&first);
    drop(take(&second));
    let borrowed = first.borrow(None).unwrap().unwrap();
    let mut request = None;
    assert!(matches!(second.claim(&mut request, true), Ok(Claim::Busy(_))));
    assert!(borrowed[0].seat.is_wanted(true).unwrap());
    drop(borrowed);
    assert!(first.borrow(None).unwrap().unwrap().is_empty());
    assert!(
        matches!(second.claim(&mut request, true), Ok(Claim::Taken(seat)) if seat.name == "db-2")
    );
}

#[test]
fn an_adoption_that_was_killed_after_any_move_is_finished() {
    let entries = ["data", "other", "table"];
    for moved in 0..=entries.len() {
        let root = tempfile::tempdir().unwrap();
        let incoming = root.path().join("slotinit.incoming");
        fs::create_dir(&incoming).unwrap();
        fs::create_dir(root.path().join("lost+found")).unwrap();
        for (index, name) in entries.iter().enumerate() {
            let folder: &Path = if index < moved { &incoming } else { root.path() };
            fs::write(folder.join(name), name).unwrap();
        }
        let store = store(root.path(), 1);
        let seat = take(&store).seat;
        assert!(store.contents(&seat).unwrap().stray, "half-moved data is not empty");
        store.adopt(&seat).unwrap();
        store.adopt(&seat).unwrap();
        assert_eq!(names(&seat.data()), entries);
        assert_eq!(names(root.path()), ["lost+found", "slotinit.seats"]);
    }
}

#[test]
fn data_that_a_server_has_open_is_not_adopted() {
    let root = tempfile::tempdir().unwrap();
    let table = fs::File::create(root.path().join("table")).unwrap();
    let lock =
        libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    nix::fcntl::fcntl(&table, nix::fcntl::FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    let store = store(root.path(), 1);
    assert!(
        store.adopt(&take(&store).seat).unwrap_err().to_string().contains("a server still uses")
    );
    assert_eq!(names(root.path()), ["slotinit.seats", "table"]);
}

#[test]
fn data_that_is_set_aside_is_whole_and_listed() {
    let root = tempfile::tempdir().unwrap();
    let store = store(root.path(), 1);
    let seat = take(&store).seat;
    store.prepare(&seat).unwrap();
    fs::write(seat.data().join("table"), [7; 9000]).unwrap();
    store.set_aside(&seat).unwrap();
    store.set_aside(&seat).unwrap();
    let [held, aside] = &store.inventory().unwrap()[..] else { panic!("expected two folders") };
    assert_eq!((held.kind, aside.kind, aside.bytes >= 9000), (Kind::Seat, Kind::SetAside, true));
    assert_eq!(fs::read(PathBuf::from(&aside.path).join("data/table")).unwrap(), [7; 9000]);
}

#[test]
fn an_unreadable_record_is_not_an_absent_one() {
    let seat = tempfile::tempdir().unwrap();
    assert_eq!(Record::load(seat.path()), Ok(None));
    for (text, why) in [("", "EOF"), (r#"{"format": 2}"#, "needs a newer slotinit")] {
        fs::write(seat.path().join("seat.json"), text).unwrap();
        assert!(Record::load(seat.path()).unwrap_err().contains(why));
    }
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let stored = include_bytes!("../../tests/formats/seat-1.json");
    let record = Record::decode(stored).unwrap();
    assert_eq!((record.stage, record.membership.roster.len()), (Stage::Member, 2));
    assert_eq!(record.encode(), stored);
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_record_comes_back_as_it_was(record in samples::record()) {
        prop_assert_eq!(Record::decode(&record.encode()), Ok(record));
    }

    #[test]
    fn a_damaged_record_is_refused_or_means_the_same(record in samples::record(), place: prop::sample::Index, byte: u8, cut: bool) {
        let mut bytes = record.encode();
        let place = place.index(bytes.len());
        if cut { bytes.truncate(place) } else { bytes[place] = byte }
        prop_assert!(Record::decode(&bytes).ok().is_none_or(|read| read == record));
    }
}
