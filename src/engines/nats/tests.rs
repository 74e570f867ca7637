use std::path::Path;

use serde_json::json;

use super::compare::Comparison;
use super::config::{Config, Keys, ServerSpec};
use super::grammar::{self, Written};
use super::survey::{Follower, Group, Replica, State, Survey, peer_id};
use super::{options, release, replicas, room_for_streams};
use crate::error::EngineError;
use crate::storage::Room;

/// The file that a member's server gets, on one line.
fn written(text: &str) -> Result<String, EngineError> {
    written_with(text, &Room { free: 4000, ..Room::default() })
}

fn written_with(text: &str, room: &Room) -> Result<String, EngineError> {
    let config = Config::new(grammar::read(text, "my.conf")?, Path::new("/data"), false)?;
    let keys = Keys::default();
    let host = "member-1".to_owned();
    let store = Path::new("/data/seat");
    let member = ServerSpec {
        hosts: vec![host.clone()],
        host,
        store,
        room: room_for_streams(room),
        keys: &keys,
        relay: "RELAY",
    };
    Ok(Written::of(&config.of_member(&member)).text.replace('\n', " ").replace('"', ""))
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    let written = written(text).unwrap();
    assert!(written.contains(words), "{written}");
}

#[test]
fn a_users_jetstream_block_keeps_fsync_and_the_seat() {
    let ours = "sync_interval: always max_file_store: 3000 store_dir: /data/seat }";
    assert_has("", ours);
    assert_has("jetstream: enabled", ours);
    assert_has("JetStream { max_mem: 1G, store_dir: /data/js }", &format!("{{ max_mem: 1G {ours}"));
    assert_has("jetstream {max_file = 9G}", "max_file: 9G sync_interval: always store_dir");
}

#[test]
fn a_setting_that_delays_the_metadatas_snapshots_is_refused() {
    for key in ["meta_compact", "META_COMPACT_SIZE"] {
        let why = written(&format!("jetstream {{ {key}: 500 }}")).unwrap_err().to_string();
        assert!(why.starts_with(&format!("my.conf, line 1: take `{key}` out")), "{why}");
    }
}

#[test]
fn a_release_that_deletes_streams_after_a_crash_is_refused() {
    for release in ["2.11.10", "2.11.17", "2.12.1", "2.12.2-RC.1"] {
        let why = release::accept(release).unwrap_err().to_string();
        assert!(why.contains("deletes a stream"), "{why}");
    }
    assert!(release::accept("2.9.25").unwrap_err().to_string().contains("too old"));
    for (release, minor) in [("2.10.27", 10), ("2.11.9", 11), ("2.12.0", 12), ("2.12.3", 12)] {
        assert_eq!(release::accept(release), Ok([2, minor]));
    }
}

#[test]
fn the_default_limit_stays_the_same_as_the_streams_fill_the_disk() {
    for data in [0, 2000, 2900] {
        let room = Room { free: 4000 - data, data, total: 9000, has_aside: false };
        let written = written_with("", &room).unwrap();
        assert!(written.contains("max_file_store: 3000 "), "{written}");
    }
}

#[test]
fn a_single_user_joins_the_list_in_each_spelling() {
    for text in [
        "authorization { user: app, password: x }",
        "authorization: {\r\n  user = app # a comment\r\n  password 'x'; }\r\n",
        r#"{"authorization": {"user": "app", "password": "x"}}"#,
        "PASS = x\nauthorization\n{\n  user: app // who\n  password: $PASS\n}",
        "authorization { PASS: x, users: [{ user: app, password: $PASS }] }",
    ] {
        let written = written(text).unwrap().replace('\'', "");
        assert!(written.contains("users: [{ user: app password: x }, { user: slotinit-streams"));
    }
}

#[test]
fn a_cluster_block_without_routes_gives_way_with_its_password() {
    let text =
        "cluster {\n name: mine\n authorization { user: a, password: hunter2 }\n routes = []\n}";
    assert_eq!(written(text), written(""));
}

#[test]
fn a_rule_for_the_api_also_holds_for_the_relay() {
    let text = r#"authorization {
        READER = {publish: {allow: ["$JS.API.>", "a.b"], deny: "$JS.API.STREAM.CREATE.*"}}
        users = [{user: "a.API.b", password: x, permissions: $READER}]
    }"#;
    let rules = "allow: [$JS.API.>, a.b, $JS.RELAY.>] \
                 deny: [$JS.API.STREAM.CREATE.*, $JS.RELAY.STREAM.CREATE.*]";
    assert_has(text, &format!("user: a.API.b password: x permissions: {{ publish: {{ {rules}"));
    assert_has(text, "users: $READER users: [");
}

#[test]
fn a_refusal_names_the_line_and_no_secret() {
    for (text, cause) in [
        ("authorization {\n token: hunter2 }", "no token"),
        ("jetstream {\n store_dir: /x }", "SLOTINIT_VOLUME"),
        ("jetstream {\n SYNC: 2m }", "NATS_ALLOW_UNSAFE"),
        ("debug: true\njetstream: off", "through JetStream"),
        ("debug: true\n  port: 4222; Cluster { routes: ['nats://a'] }", "the routes"),
        ("\nlisten: 127.0.0.1:4222", "0.0.0.0"),
        ("\nlog_file: /data/nats.log", "only the seat"),
        ("\naccounts { A: {} }", "one account"),
        ("tls {}\nwebsocket { port: 443, tls {} }", "without TLS"),
        ("\npassword: 'hunter2", "never closed"),
        ("\nauthorization { password: hunter2", "never closed"),
        ("\npassword: my hunter2", "in quotes"),
        ("\npassword: $hunter2", "not set"),
        ("\ninclude no-such.conf", "cannot read"),
    ] {
        let why = written(text).unwrap_err().to_string();
        assert!(why.starts_with("my.conf, line 2: ") && why.contains(cause), "{text}: {why}");
        assert!(!why.contains("hunter2"), "{why}");
    }
}

#[test]
fn includes_are_checked_and_options_come_last() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    let read = |more: &str| {
        let line = format!("-js -c {} {more}", folder.path().join("a.conf").display());
        let (entries, rest) = options::read(&line.split(' ').map(Into::into).collect::<Vec<_>>())?;
        Ok::<_, EngineError>((Config::new(entries, Path::new("/data"), false)?.port, rest))
    };
    write("a.conf", "\u{feff}port: 1\ninclude ./b.conf");
    write("b.conf", "port: 2");
    assert_eq!(read("-D"), Ok((2, vec!["-js".into(), "-D".into()])));
    assert_eq!(read("--port=3 -sd /data"), Ok((3, vec!["-js".into()])));
    assert!(read("-sd /x").unwrap_err().to_string().starts_with("the engine's option -sd"));
    write("b.conf", "\n\nserver_name: mine");
    assert!(read("-D").unwrap_err().to_string().contains("b.conf, line 3"));
    write("b.conf", "include a.conf");
    assert!(read("-D").unwrap_err().to_string().contains("refers to itself"));
}

#[test]
fn a_stream_is_on_every_member_unless_it_opts_out() {
    assert_eq!(replicas::asked(&json!({"num_replicas": 0})), Some(1));
    assert_eq!(replicas::asked(&json!({"metadata": {"slotinit.replicas": "fixed"}})), None);
    let new = |asked, members| replicas::to_try(asked, None, false, members);
    assert_eq!([new(1, 1), new(1, 3), new(3, 7)], [vec![1], vec![3, 2], vec![5, 4, 3]]);
    assert_eq!(replicas::to_try(1, Some(3), true, 3), [3]);
    let next = |(count, size)| replicas::next(count, size, 3);
    assert_eq!([(1, 1), (2, 2), (5, 3)].map(next), [2, 3, 3].map(Some));
    assert_eq!([(2, 1), (3, 3), (5, 4)].map(next), [None; 3]);
}

/// A stream with `size` replicas. Each of `copies` is a member's number, its count of messages and
/// its last sequence. The first leads if they are a majority.
fn survey(size: u32, copies: &[(u32, u64, u64)]) -> Survey {
    let host = |number: u32| format!("member-{number}");
    let follower = |number| Follower { peer: peer_id(&host(number)), active: 1 };
    let leader = if 2 * copies.len() > size as usize { Some(copies[0].0) } else { None };
    let group = Group {
        leader: leader.map(host).unwrap_or_default(),
        followers: (1..=size).filter(|number| Some(*number) != leader).map(follower).collect(),
    };
    let mut survey = Survey { names: Some(vec!["orders".into()]), ..Survey::default() };
    for &(number, messages, last_seq) in copies {
        let name = "orders".to_owned();
        let config = json!({"num_replicas": size});
        let state = State { messages, first_seq: 1, last_seq };
        let replica = Replica { name: name.clone(), config, state, group: group.clone() };
        survey.streams.entry(name).or_default().insert(host(number), replica);
    }
    survey
}

fn at_rest(size: u32, copies: &[(u32, u64, u64)]) -> Comparison {
    Comparison { earlier: survey(size, copies), later: survey(size, copies) }
}

fn damaged(comparison: &Comparison) -> Vec<&str> {
    let stream = comparison.streams().next().unwrap();
    stream.hosts().filter(|host| stream.is_damaged(host)).collect()
}

#[test]
fn a_copy_with_a_hole_is_not_synced_and_goes_first() {
    let cut = at_rest(3, &[(3, 24, 39), (1, 39, 39), (2, 39, 39)]);
    assert_eq!(damaged(&cut), ["member-3"]);
    assert!(cut.why_not_synced("member-3").is_some() && cut.why_not_synced("member-1").is_none());
    assert!(
        cut.can_spare("member-1").unwrap_err().to_string().contains("lost messages on member-3")
    );
    assert_eq!(cut.can_spare("member-3"), Ok(()));
    assert!(at_rest(3, &[(3, 24, 39), (1, 39, 39)]).can_replace("member-2").is_err());
    assert_eq!(at_rest(3, &[(1, 39, 39), (3, 24, 39)]).can_replace("member-2"), Ok(()));
}

#[test]
fn an_empty_copy_is_not_synced_while_the_surveys_lack_the_leader() {
    let is_synced = |earlier, later| {
        let comparison = Comparison { earlier: survey(3, earlier), later: survey(3, later) };
        comparison.why_not_synced("member-3").is_none()
    };
    assert!(!is_synced(&[(3, 0, 0)], &[(1, 39, 39), (2, 39, 39), (3, 0, 0)]));
    assert!(!is_synced(&[], &[(1, 39, 39), (2, 39, 39)]));
    assert!(!is_synced(&[(2, 39, 39)], &[(2, 39, 39)]));
    assert!(is_synced(&[(3, 39, 39)], &[(1, 39, 39), (2, 39, 39), (3, 39, 39)]));
    // A stream that was made between the surveys holds nothing yet.
    assert!(is_synced(&[], &[(1, 0, 0), (2, 0, 0)]));
    assert_eq!(at_rest(3, &[(2, 39, 39)]).why_not_synced("member-4"), None);
}

#[test]
fn writes_and_deletions_under_way_are_no_damage() {
    let earlier = survey(3, &[(1, 10, 50), (2, 12, 48), (3, 20, 40)]);
    let later = survey(3, &[(1, 10, 60), (2, 11, 59), (3, 15, 45)]);
    let busy = Comparison { earlier, later };
    assert!(damaged(&busy).is_empty());
    assert!(busy.why_not_synced("member-2").is_none() && busy.why_not_synced("member-3").is_some());

    let missed_a_deletion = at_rest(3, &[(1, 5, 39), (2, 5, 39), (3, 6, 39)]);
    assert!(damaged(&missed_a_deletion).is_empty());
    assert!(missed_a_deletion.streams().all(|stream| stream.has_surplus("member-3")));
}

#[test]
fn a_work_queue_is_damaged_only_against_a_majority() {
    let queue = |copies| {
        let mut survey = survey(3, copies);
        let replicas = survey.streams.values_mut().flat_map(|copies| copies.values_mut());
        replicas.for_each(|replica| replica.config["retention"] = "workqueue".into());
        Comparison { earlier: survey.clone(), later: survey }
    };
    assert_eq!(damaged(&queue(&[(1, 39, 39), (2, 39, 39), (3, 24, 39)])), ["member-3"]);
    let missed_acknowledgements = queue(&[(1, 5, 39), (2, 6, 39), (3, 7, 39)]);
    assert!(missed_acknowledgements.streams().all(|stream| stream.is_settled()));
    assert!(damaged(&queue(&[(1, 5, 39), (2, 6, 39)])).is_empty());
}

#[test]
fn a_member_is_spared_only_if_each_stream_keeps_a_majority() {
    let whole = [(1, 9, 9), (2, 9, 9), (3, 9, 9)];
    assert_eq!(at_rest(5, &whole).can_spare("member-5"), Ok(()));
    assert_eq!(at_rest(1, &whole[..1]).can_spare("member-2"), Ok(()));
    for (size, copies, member) in [(1, 0, 1), (1, 1, 1), (3, 1, 3), (3, 2, 2)] {
        let refusal = at_rest(size, &whole[..copies]).can_spare(&format!("member-{member}"));
        assert!(
            matches!(refusal, Err(EngineError::WouldLose(why)) if why.contains("the stream orders"))
        );
    }
    assert!(Comparison::default().can_spare("member-1").is_err());
}

#[test]
fn a_replacement_waits_for_a_lagging_replica_and_for_a_leader() {
    let may_start = |size, copies| at_rest(size, copies).can_replace("member-2").is_ok();
    assert!(may_start(3, &[(1, 15, 15), (3, 15, 15)]));
    assert!(!may_start(3, &[(1, 15, 15), (3, 5, 5)]));
    assert!(!may_start(3, &[(3, 5, 5)]));
    assert!(may_start(2, &[(1, 5, 5)]));
}

#[test]
fn a_copy_can_stand_still_only_beside_a_leader() {
    let progress = |copies| at_rest(3, copies).progress("member-3");
    assert_eq!(progress(&[(1, 15, 15), (3, 5, 5)]), Some(5));
    assert_eq!(progress(&[(3, 5, 5)]), None);
}
