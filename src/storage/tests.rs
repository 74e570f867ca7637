//! Seats and records on a real file system.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;

use super::allocator::{SeatAllocator, Setup, Taken};
use super::layout::VolumeLayout;
use super::lease::Lease;
use super::*;
use crate::core::Slot;
use crate::core::lease::{
    Family, Holder, LeaseConfig, LeaseStatus, Locks, MountInfo, Renewal, Takeover,
};
use crate::core::record::Stage;
use crate::formats::samples;

fn layout(root: &Path) -> VolumeLayout {
    let kind = Layout::Seats { strays: vec![(String::new(), "table".into())] };
    VolumeLayout { root: root.into(), kind, owner: None, shared: false }
}

fn config(family: Family, locks: Locks) -> LeaseConfig {
    let mount = MountInfo { family, locks, client: String::new() };
    LeaseConfig {
        mount,
        ttl: Duration::from_secs(3600),
        takeover: Takeover::Safe,
        asks_first: false,
        evicts: false,
        settle: Duration::ZERO,
    }
}

/// The folder is local all the same, so locks are as exact as an NFS server makes them.
fn allocator_as(root: &Path, slot: u32, config: LeaseConfig) -> SeatAllocator {
    let me =
        Holder { name: format!("db-{slot}"), slot: Some(Slot::Number(slot)), ..Holder::default() };
    SeatAllocator::open(Setup {
        layout: VolumeLayout { shared: !config.mount.is_local(), ..layout(root) },
        config,
        me,
    })
    .unwrap()
}

fn allocator(root: &Path, slot: u32) -> SeatAllocator {
    allocator_as(root, slot, config(Family::Local, Locks::Taken))
}

fn take(allocator: &mut SeatAllocator) -> Taken {
    allocator.claim(false, true).unwrap().unwrap()
}

fn name(taken: &Taken) -> String {
    files::name_of(&taken.path)
}

fn status(allocator: &mut SeatAllocator) -> Option<LeaseStatus> {
    allocator.claim(true, true).unwrap().err().map(|busy| busy.status)
}

fn names(folder: &Path) -> Vec<String> {
    files::list(folder).unwrap().iter().map(|path| files::name_of(path)).collect()
}

#[test]
fn each_slot_gets_its_own_seat_and_a_free_one_is_used_before_a_new_one() {
    let root = tempfile::tempdir().unwrap();
    let [one, two] = [1, 2].map(|slot| take(&mut allocator(root.path(), slot)));
    assert_eq!([name(&one), name(&two)], ["db-1", "db-2"]);
    drop(one);
    assert_eq!(name(&take(&mut allocator(root.path(), 7))), "db-1");
}

#[test]
fn of_twenty_tasks_of_one_slot_only_one_gets_a_seat() {
    for config in [config(Family::Local, Locks::Taken), config(Family::Nfs, Locks::Unusable)] {
        let root = tempfile::tempdir().unwrap();
        let race = || allocator_as(root.path(), 1, config.clone()).claim(true, true).unwrap();
        let claims: Vec<_> = std::thread::scope(|scope| {
            let racers: Vec<_> = (0..20).map(|_| scope.spawn(race)).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(claims.iter().filter(|claim| claim.is_ok()).count(), 1);
        assert_eq!(names(&root.path().join("slotinit.seats")), ["db-1"]);
    }
}

#[test]
fn a_request_lasts_as_long_as_its_task_and_keeps_the_seat_for_it() {
    let root = tempfile::tempdir().unwrap();
    let (holder, mut newcomer) = (take(&mut allocator(root.path(), 1)), allocator(root.path(), 1));
    assert_eq!(status(&mut newcomer), Some(LeaseStatus::Held));
    assert!(holder.lease.is_wanted().unwrap());
    newcomer = allocator(root.path(), 1);
    assert!(!holder.lease.is_wanted().unwrap());

    status(&mut newcomer);
    drop(holder);
    assert!(status(&mut allocator(root.path(), 2)).is_some());
    assert_eq!(status(&mut newcomer), None);
}

#[test]
fn a_task_waits_for_a_leavers_seat_rather_than_make_another() {
    let root = tempfile::tempdir().unwrap();
    let leaver = take(&mut allocator(root.path(), 1));
    leaver.lease.label(Holder { leaving: true, ..leaver.lease.current_claim().1.holder }).unwrap();
    assert!(status(&mut allocator(root.path(), 2)).is_some());
    drop(leaver);
    assert_eq!(name(&take(&mut allocator(root.path(), 2))), "db-1");
}

#[test]
fn a_borrowed_seat_goes_to_a_task_that_needs_one() {
    let root = tempfile::tempdir().unwrap();
    let (mut first, mut second) = (allocator(root.path(), 1), allocator(root.path(), 2));
    let _own = take(&mut first);
    drop(take(&mut second));
    let borrowed = first.borrow(None).unwrap().unwrap();
    assert!(status(&mut second).is_some());
    assert!(borrowed[0].lease.is_wanted().unwrap());
    drop(borrowed);
    assert!(first.borrow(None).unwrap().unwrap().is_empty());
    assert_eq!(name(&take(&mut second)), "db-2");
}

#[test]
fn numbers_only_grow_also_after_old_claims_are_pruned() {
    let root = tempfile::tempdir().unwrap();
    let lease = || take(&mut allocator(root.path(), 1)).lease;
    let config = config(Family::Nfs, Locks::Unusable).into();
    lease().release().unwrap();
    let mut slow = lease::Contender::new(&root.path().join("slotinit.seats/db-1"), config, None);
    assert_eq!(slow.look().unwrap(), LeaseStatus::Free);
    assert!((2..30).all(|number| lease().number().unwrap() == number));
    assert!(!root.path().join("slotinit.seats/db-1/claims/2").exists());
    assert!(slow.take(Holder::default()).unwrap().is_none());
}

#[test]
fn an_nfs_server_and_its_clients_exclude_each_other() {
    let root = tempfile::tempdir().unwrap();
    let client = |locks| allocator_as(root.path(), 1, config(Family::Nfs, locks));
    let on_server = take(&mut allocator(root.path(), 1));
    let (mut three, mut blind) = (client(Locks::Heeded), client(Locks::Unusable));
    assert_eq!(status(&mut three), Some(LeaseStatus::Held));
    assert!(on_server.lease.is_wanted().unwrap());
    drop(on_server);
    assert_eq!(status(&mut blind), Some(LeaseStatus::Opaque));

    // It holds no lock, and the server's own task must wait for it all the same.
    let remote: Lease = take(&mut three).lease;
    let mut server = allocator(root.path(), 1);
    assert_eq!(status(&mut server), Some(LeaseStatus::Unproven));
    remote.keep(Renewal::Renew).unwrap();
    assert_eq!(status(&mut server), Some(LeaseStatus::Held));
    assert!(remote.is_wanted().unwrap());
    remote.release().unwrap();
    assert_eq!(status(&mut client(Locks::Unusable)), Some(LeaseStatus::Promised));
    assert_eq!(take(&mut server).lease.number().unwrap(), 3);
}

#[test]
fn a_new_seat_is_made_only_beside_holders_that_are_seen_to_live() {
    let root = tempfile::tempdir().unwrap();
    let [mut one, mut two] =
        [1, 2].map(|slot| allocator_as(root.path(), slot, config(Family::Gluster, Locks::Taken)));
    let first = take(&mut one);
    assert_eq!(status(&mut two), Some(LeaseStatus::Unproven));
    first.lease.keep(Renewal::Renew).unwrap();
    assert_eq!(name(&take(&mut two)), "db-2");
}

#[test]
fn a_damaged_claim_is_not_a_free_seat() {
    let root = tempfile::tempdir().unwrap();
    let mut hasty = allocator_as(
        root.path(),
        1,
        LeaseConfig {
            ttl: Duration::ZERO,
            takeover: Takeover::Fast,
            ..config(Family::Nfs, Locks::Taken)
        },
    );
    fs::write(take(&mut hasty).path.join("claims/1"), "{").unwrap();
    assert_eq!(status(&mut hasty), Some(LeaseStatus::Vanished));
    let vanished = hasty.vanished();
    hasty.consent(&vanished[0]);
    assert_eq!(take(&mut hasty).lease.number().unwrap(), 2);
}

#[test]
fn renewed_files_differ_only_in_their_inodes_and_the_work_resumes() {
    let root = tempfile::tempdir().unwrap();
    let (data, seat) = (root.path(), root.path().join(".slotinit"));
    let paths = ["a/b", "a/link", "a.txt", "z/last"].map(|name| data.join(name));
    ["a", "z", ".slotinit"].iter().for_each(|name| fs::create_dir(data.join(name)).unwrap());
    [0, 2, 3].iter().for_each(|index| fs::write(&paths[*index], [*index as u8; 70_000]).unwrap());
    fs::hard_link(&paths[0], &paths[1]).unwrap();
    fs::set_permissions(&paths[2], fs::Permissions::from_mode(0o451)).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", data.join("outside")).unwrap();
    let look = || paths.clone().map(|path| (path.metadata().unwrap(), fs::read(path).unwrap()));
    let (before, _kept_open) = (look(), paths.clone().map(|path| fs::File::open(path).unwrap()));

    late_writes::renew(&seat, data, 4).unwrap();
    let after = look();
    for ((old, bytes), (new, same)) in before.iter().zip(&after) {
        let kept = |meta: &fs::Metadata| (meta.mode(), meta.modified().unwrap(), meta.nlink());
        assert!(old.ino() != new.ino() && bytes == same && kept(old) == kept(new));
    }
    assert!(data.join("outside").is_symlink() && names(&seat).is_empty());

    let _kept_open = paths.clone().map(|path| fs::File::open(path).unwrap());
    let earlier = serde_json::json!({"exposed_to": 4, "cursor": std::ffi::OsString::from("a.txt"), "links": [], "done_bytes": 0, "all_bytes": 0});
    fs::create_dir(seat.join("renewal")).unwrap();
    fs::write(seat.join("renewal/progress"), envelope::encode(&earlier)).unwrap();
    late_writes::renew(&seat, data, 4).unwrap();
    let renewed: Vec<bool> =
        look().iter().zip(&after).map(|(new, old)| new.0.ino() != old.0.ino()).collect();
    assert_eq!(renewed, [false, false, false, true]);
}

#[test]
fn a_renewal_keeps_holes_and_closed_folders_and_mends_links_that_a_kill_has_split() {
    let root = tempfile::tempdir().unwrap();
    let (data, seat) = (root.path(), root.path().join(".slotinit"));
    fs::create_dir_all(seat.join("renewal")).unwrap();
    fs::create_dir(data.join("closed")).unwrap();
    let sparse = fs::File::create(data.join("closed/sparse")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&sparse, b"middle", 40 << 20).unwrap();
    sparse.set_len(70 << 20).unwrap();
    fs::set_permissions(data.join("closed"), fs::Permissions::from_mode(0o555)).unwrap();
    for (name, text) in [("a", "same"), ("b", "same"), ("c", "changed since")] {
        fs::write(data.join(name), text).unwrap();
        fs::File::open(data.join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let links = ["a", "b", "c"].map(std::ffi::OsString::from);
    let earlier = serde_json::json!({"exposed_to": 4, "cursor": links[0], "links": links, "done_bytes": 0, "all_bytes": 0});
    fs::write(seat.join("renewal/progress"), envelope::encode(&earlier)).unwrap();
    let bytes = fs::read(data.join("closed/sparse")).unwrap();

    late_writes::renew(&seat, data, 5).unwrap();
    let meta = |name| data.join(name).metadata().unwrap();
    assert_eq!([meta("a").nlink(), meta("b").nlink(), meta("c").nlink()], [2, 2, 1]);
    assert!(fs::read(data.join("closed/sparse")).unwrap() == bytes);
    assert!(meta("closed/sparse").blocks() < 2048 && meta("closed").mode() & 0o777 == 0o555);
    fs::set_permissions(data.join("closed"), fs::Permissions::from_mode(0o755)).unwrap();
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
        let (layout, seat) = (layout(root.path()), take(&mut allocator(root.path(), 1)).path);
        assert!(layout.contents(&seat).unwrap().stray.is_some(), "half-moved data is not empty");
        layout.adopt(&seat).unwrap();
        layout.adopt(&seat).unwrap();
        assert_eq!(names(&layout.data(&seat)), entries);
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
    let seat = take(&mut allocator(root.path(), 1)).path;
    assert!(
        layout(root.path()).adopt(&seat).unwrap_err().to_string().contains("a server still uses")
    );
    assert_eq!(names(root.path()), ["slotinit.seats", "table"]);
}

#[test]
fn data_that_is_set_aside_is_whole_and_listed() {
    let root = tempfile::tempdir().unwrap();
    let (layout, seat) = (layout(root.path()), take(&mut allocator(root.path(), 1)));
    layout.prepare(&seat.path).unwrap();
    fs::write(layout.data(&seat.path).join("table"), [7; 9000]).unwrap();
    assert!(layout.set_aside(&seat.path).unwrap().is_some());
    assert!(layout.set_aside(&seat.path).unwrap().is_none());
    let stored = layout.inventory(&config(Family::Local, Locks::Taken), &[]).unwrap();
    let [held, aside] = &stored[..] else { panic!("expected two folders") };
    assert_eq!((held.kind, aside.kind, aside.bytes >= 9000), (Kind::Seat, Kind::SetAside, true));
    assert_eq!(fs::read(PathBuf::from(&aside.path).join("data/table")).unwrap(), [7; 9000]);
}

#[test]
fn an_unreadable_record_is_not_an_absent_one() {
    let seat = tempfile::tempdir().unwrap();
    assert_eq!(Record::load(seat.path()).unwrap(), None);
    for (text, why) in [("", "EOF"), (r#"{"format": 2}"#, "needs a newer slotinit")] {
        fs::write(seat.path().join("seat.json"), text).unwrap();
        assert!(Record::load(seat.path()).unwrap_err().to_string().contains(why));
    }
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let stored = include_bytes!("../../tests/formats/seat-1.json");
    let record = envelope::decode::<Record>(stored).unwrap();
    assert_eq!((record.stage, record.membership.roster.len()), (Stage::Member, 2));
    assert_eq!(envelope::encode(&record), stored);
}

#[test]
fn a_claim_of_format_1_opens_whole() {
    let stored = include_bytes!("../../tests/formats/claim-1.json");
    let claim = envelope::decode::<crate::core::lease::ClaimRecord>(stored).unwrap();
    assert_eq!((claim.holder.name.as_str(), claim.ttl_ms, claim.released), ("ci-1", 15_000, false));
    assert_eq!(envelope::encode(&claim), stored);
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_record_comes_back_as_it_was(record in samples::record()) {
        prop_assert_eq!(envelope::decode::<Record>(&envelope::encode(&record)).unwrap(), record);
    }

    #[test]
    fn a_damaged_record_is_refused_or_means_the_same(record in samples::record(), place: prop::sample::Index, byte: u8, cut: bool) {
        let mut bytes = envelope::encode(&record);
        let place = place.index(bytes.len());
        if cut { bytes.truncate(place) } else { bytes[place] = byte }
        prop_assert!(envelope::decode::<Record>(&bytes).ok().is_none_or(|read| read == record));
    }
}

#[test]
fn data_that_is_set_aside_has_the_record_from_before_the_seat_forgot_it() {
    let root = tempfile::tempdir().unwrap();
    let (layout, seat) = (layout(root.path()), take(&mut allocator(root.path(), 1)).path);
    layout.prepare(&seat).unwrap();
    fs::write(layout.data(&seat).join("table"), "rows").unwrap();
    fs::write(seat.join("seat.json"), "epoch 7").unwrap();
    layout.keep_record(&seat, "a test asks for it").unwrap();
    fs::write(seat.join("seat.json"), "blank").unwrap();
    let place = layout.set_aside(&seat).unwrap().unwrap();
    assert_eq!(fs::read_to_string(place.join("seat.json")).unwrap(), "epoch 7");
}

#[test]
fn a_kept_file_is_set_aside_only_if_the_data_has_lost_it() {
    let root = tempfile::tempdir().unwrap();
    let (layout, seat) = (layout(root.path()), take(&mut allocator(root.path(), 1)).path);
    layout.prepare(&seat).unwrap();
    fs::create_dir(layout.data(&seat).join("shop")).unwrap();
    let paths = ["shop/stays", "shop/goes"].map(|name| layout.data(&seat).join(name));
    paths.iter().for_each(|path| fs::write(path, "rows").unwrap());
    layout.keep(&seat, &paths).unwrap();
    assert_eq!(layout.release_kept(&seat).unwrap(), None);
    layout.keep(&seat, &paths).unwrap();
    fs::remove_file(&paths[1]).unwrap();
    let place = layout.release_kept(&seat).unwrap().unwrap();
    assert_eq!(files::below(&place.join("data")).unwrap(), [(place.join("data/shop/goes"), 4)]);
}

#[test]
fn any_file_in_the_root_may_be_data_unless_it_is_hidden() {
    let root = tempfile::tempdir().unwrap();
    let (layout, seat) = (layout(root.path()), take(&mut allocator(root.path(), 1)).path);
    fs::create_dir_all(root.path().join("18/docker")).unwrap();
    fs::write(root.path().join(".bash_history"), "ls").unwrap();
    assert_eq!(layout.contents(&seat).unwrap().foreign, None);
    fs::write(root.path().join("18/docker/rows"), "").unwrap();
    assert_eq!(layout.contents(&seat).unwrap().foreign.as_deref(), Some("18"));
}

#[test]
fn replacing_a_file_leaves_its_siblings_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("conf.new")).unwrap();
    files::replace(&folder.path().join("conf.xml"), b"text", None).unwrap();
    assert_eq!(names(folder.path()), ["conf.new", "conf.xml"]);
}
