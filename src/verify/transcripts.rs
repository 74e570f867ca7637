//! Each file in `scripts/` teaches one protocol, and pins down what its nodes do.
//!
//! A line that begins with `>` is an event of the model, and the lines below it are what followed.
//! `REWRITE=1 cargo test transcripts` writes them anew, to be reviewed as a diff.

use std::path::Path;

use super::fakes::Kind;
use super::model::{Event, State, THREE, tell};

fn event(line: &str) -> Event {
    let words: Vec<&str> = line.split_whitespace().collect();
    let host = |index: usize| usize::from(words[index].as_bytes()[0] - b'a');
    match words[0] {
        "boot" => Event::Boot(host(1)),
        "stop" => Event::Stop(host(1)),
        "crash" => Event::Crash(host(1)),
        "tear" => Event::Tear(host(1)),
        "wipe" => Event::Wipe(host(1)),
        "begin" => Event::Begin(host(1)),
        "write" => Event::Write(host(1)),
        "cut" => Event::Move(host(1), 1),
        "mend" => Event::Move(host(1), 0),
        "recover" if words.len() == 2 => Event::Recover(host(1)),
        "recover" => Event::GiveUp(host(1), host(3)),
        "forget" => Event::Forget(host(1), host(2)),
        "settle" => Event::Settle,
        other => panic!("{other} is no event"),
    }
}

fn check(kind: Kind, name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/verify/scripts").join(name);
    let script = std::fs::read_to_string(&path).unwrap();
    let mut state = State::blank(kind, &THREE);
    let mut transcript = String::new();
    for line in script.lines().filter(|line| !line.starts_with("  ")) {
        transcript += &format!("{line}\n");
        let mut log = Vec::new();
        for command in line.strip_prefix('>').into_iter().flat_map(|commands| commands.split(',')) {
            let event = event(command);
            let start = log.len();
            assert!(
                state.happen(event, &mut log).is_some(),
                "{transcript}{}cannot {command}",
                tell(&log)
            );
            assert_eq!(state.fault(), None, "{transcript}");
            // What a task says before it has heard a peer teaches nothing.
            if matches!(event, Event::Boot(_)) {
                log.truncate(start);
            }
        }
        transcript += &tell(&log);
    }
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(&path, &transcript).unwrap();
    } else {
        let first = script.lines().zip(transcript.lines()).position(|(old, new)| old != new);
        assert!(
            script == transcript,
            "{name} differs at line {first:?}. Run with REWRITE=1, and read the diff"
        );
    }
}

#[test]
fn a_group() {
    check(Kind::Group, "group.txt");
}

#[test]
fn voters() {
    check(Kind::Voters, "voters.txt");
}

#[test]
fn an_election() {
    check(Kind::Elected, "election.txt");
}

#[test]
fn a_registry() {
    check(Kind::Growing, "registry.txt");
}

#[test]
fn single() {
    check(Kind::Single, "single.txt");
}
