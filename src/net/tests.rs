//! What a task believes of the answers that it gets, over real HTTP on loopback.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::sync::watch;

use super::directory::{Directory, Outcome};
use super::wire::{self, Answer, Keys, Message, Question, Signed, Unchanged};
use super::*;
use crate::config::Cluster;
use crate::config::secret::Secrets;
use crate::config::table::Values;
use crate::core::RunId;
use crate::core::replication::Standing;
use crate::core::report::Topology;
use crate::core::timing;
use crate::formats::samples;
use crate::formats::tests::covers;

pub(super) const OLD: &str = "the old secret of the cluster";
const NEW: &str = "the new secret of the cluster";

pub(super) fn keys(secrets: &str, cluster: &str) -> Keys {
    Keys::new(&Secrets::parse(secrets).unwrap(), "driver", cluster)
}

fn report(run: u64) -> Report {
    let mut report =
        samples::report().new_tree(&mut TestRunner::deterministic()).unwrap().current();
    report.task.run = RunId(run);
    report
}

pub fn at_rest(run: u64) -> Report {
    sample(run, Report::is_steady)
}

fn sample(run: u64, is_fit: impl Fn(&Report) -> bool) -> Report {
    let (mut runner, reports) = (TestRunner::deterministic(), samples::report());
    let samples = std::iter::repeat_with(|| reports.new_tree(&mut runner).unwrap());
    let mut report = samples.map(|tree| tree.current()).find(is_fit).unwrap();
    report.task.run = RunId(run);
    report
}

fn answer(keys: &Keys, nonce: &str) -> Signed {
    keys.sign(&Answer { nonce: nonce.into(), ..answer_with(report(2)) })
}

fn answer_with(report: Report) -> Answer {
    Answer { nonce: String::new(), report: report.into(), known: Vec::new(), edition: 0 }
}

/// An answer as another version of slotinit could send it.
#[derive(serde::Serialize, serde::Deserialize)]
struct RawAnswer(serde_json::Value);

impl Message for RawAnswer {
    const KIND: &str = Answer::KIND;
}

fn http(Signed { body, signature }: Signed) -> Vec<u8> {
    let head = format!("HTTP/1.0 200 OK\r\n{}: {signature}\r\n\r\n", wire::SIGNATURE);
    [head.into_bytes(), body].concat()
}

pub(super) fn with_exchange<T>(port: &str, work: impl AsyncFnOnce(Arc<Exchange>) -> T) -> T {
    let variables =
        [("SLOTINIT_PEERS", "127.0.0.1"), ("SLOTINIT_CLUSTER", "db"), ("SLOTINIT_PORT", port)];
    let values = Values::from_variables(variables.map(|(name, value)| (name.into(), value.into())));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (_own, watched) = watch::channel(Arc::new(at_rest(1)));
        let settings = Cluster::read(&values, "host").unwrap();
        work(Exchange::start(&settings, keys(OLD, "db"), watched).unwrap()).await
    })
}

/// Asks a peer that gives `respond`'s bytes. Returns the numbers of reports and of strangers.
fn hear(mut respond: impl FnMut(Question) -> Vec<u8> + Send + 'static) -> (usize, usize) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        // On a busy machine the first questions may time out, so it answers for as long as it is asked.
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<String> = (&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(1)];
            if stream.read_exact(&mut body).is_err() {
                continue;
            }
            let _ = stream.get_mut().write_all(&respond(serde_json::from_slice(&body).unwrap()));
        }
    });
    with_exchange(&port, async |exchange| {
        tokio::time::timeout(Duration::from_secs(60), exchange.news.notified())
            .await
            .expect("the peer is heard");
        let heard = exchange.heard();
        (heard.reports.len(), heard.unverified_peers.len())
    })
}

#[test]
fn a_signed_answer_to_this_very_question_counts() {
    assert_eq!(hear(|question| http(answer(&keys(OLD, "db"), &question.nonce))), (1, 0));
}

#[test]
fn a_newer_peer_with_unknown_fields_and_states_is_no_stranger() {
    let newer = |question: Question| {
        let answer = Answer { nonce: question.nonce, ..answer_with(at_rest(2)) };
        let mut answer = serde_json::to_value(answer).unwrap();
        answer["later"] = 1.into();
        for part in ["data", "engine"] {
            answer["report"]["task"]["seats"][0][part]["state"] = "later".into();
        }
        http(keys(OLD, "db").sign(&RawAnswer(answer)))
    };
    assert_eq!(hear(newer), (1, 0));
}

#[test]
fn a_question_whose_connection_is_closed_under_it_is_sent_again() {
    let mut first = None;
    let respond = move |question: Question| match first.replace(question.nonce) {
        Some(nonce) => http(answer(&keys(OLD, "db"), &nonce)),
        None => Vec::new(),
    };
    assert_eq!(hear(respond), (1, 0));
}

#[test]
fn a_replayed_forged_or_foreign_answer_is_a_stranger_and_not_silence() {
    assert_eq!(hear(|_| http(answer(&keys(OLD, "db"), "an earlier question"))), (0, 1));
    assert_eq!(hear(|question| http(answer(&keys(NEW, "db"), &question.nonce))), (0, 1));
    assert_eq!(hear(|question| http(answer(&keys(OLD, "other"), &question.nonce))), (0, 1));
    assert_eq!(hear(|question| http(keys(OLD, "db").sign(&question))), (0, 1));
    assert_eq!(hear(|it| http(keys(OLD, "db").sign(&Unchanged { nonce: it.nonce }))), (0, 1));
}

#[test]
fn so_is_an_unsigned_oversized_or_garbled_one() {
    assert_eq!(hear(|_| b"HTTP/1.0 404 Not Found\r\n\r\n".into()), (0, 1));
    assert_eq!(hear(|_| b"SSH-2.0-OpenSSH\r\n".into()), (0, 1));
    let padded = |question: Question| {
        let known = vec![[10, 100, 100, 100].into(); wire::LARGEST_ANSWER / 10];
        http(keys(OLD, "db").sign(&Answer {
            nonce: question.nonce,
            known,
            ..answer_with(report(2))
        }))
    };
    assert_eq!(hear(padded), (0, 1));
}

#[test]
fn a_report_is_left_out_only_for_an_asker_that_has_it() {
    let (keys, peer) = (keys(OLD, "db"), TcpListener::bind("127.0.0.1:0").unwrap());
    with_exchange(&peer.local_addr().unwrap().port().to_string(), async |exchange| {
        let ask = |has, run| {
            let from = [127, 0, 0, 1].into();
            let Signed { body, signature } = keys.sign(&Question {
                nonce: "1".into(),
                from,
                has,
                changing: false,
                waits: false,
            });
            let told = exchange.answer(&body, signature.as_bytes(), report(run).into()).unwrap();
            keys.open::<Answer>(&told.body, told.signature.as_bytes())
        };
        let first = ask(None, 1).unwrap();
        assert_eq!((ask(Some(first.edition), 1), ask(None, 1)), (None, Some(first.clone())));
        assert_eq!(ask(Some(first.edition), 2).unwrap().report.task.run, RunId(2));
    });
}

#[test]
fn only_a_peer_at_rest_is_asked_slowly() {
    let address = |run: u64| IpAddr::from([10, 0, 0, run as u8]);
    let pace = |reports: Vec<Report>, asked| {
        let mut directory = Directory::default();
        for report in reports {
            let (from, now) = (address(report.task.run.0), tokio::time::Instant::now());
            directory.add(from);
            directory.record(from, now, Outcome::Report(report.into()));
        }
        directory.pace_at_rest(address(asked), RunId(1))
    };
    let cluster = |size| (1..=size).map(at_rest).collect::<Vec<_>>();
    assert_eq!(pace(cluster(9), 2), Some(timing::PEER_POLL_STEADY));
    assert_eq!(pace(cluster(10), 2), Some(timing::PEER_POLL_LARGE));
    assert_eq!(pace(cluster(3), 1), Some(timing::PEER_POLL_SELF));
    let mut reports = cluster(10);
    reports[1].task.seats.clear();
    assert_eq!((pace(reports.clone(), 2), pace(reports.clone(), 3)), (None, pace(cluster(10), 3)));
    reports[1].task.leaving = true;
    assert_eq!(pace(reports, 3), None);
}

#[test]
fn each_step_of_a_rotation_understands_its_neighbours() {
    let steps = [OLD.into(), format!("{OLD}\n{NEW}"), format!("{NEW}\r\n{OLD}\r\n"), NEW.into()];
    let understands = |from: &str, to: &str| {
        let Signed { body, signature } = answer(&keys(from, "db"), "");
        keys(to, "db").open::<Answer>(&body, signature.as_bytes()).is_some()
    };
    assert!(
        steps
            .windows(2)
            .all(|pair: &[String]| understands(&pair[0], &pair[1])
                && understands(&pair[1], &pair[0]))
    );
    assert!(!understands(OLD, NEW));
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_report_arrives_whole_or_not_at_all(report in samples::report(), place: prop::sample::Index, flip in 1_u8..) {
        let (keys, sent) = (keys(OLD, "db"), answer_with(report));
        let Signed { mut body, signature } = keys.sign(&sent);
        prop_assert_eq!(keys.open(&body, signature.as_bytes()), Some(sent));
        *place.get_mut(&mut body) ^= flip;
        prop_assert_eq!(keys.open::<Answer>(&body, signature.as_bytes()), None);
    }
}

#[test]
fn a_recorded_exchange_of_version_1_is_understood_whole() {
    let lines: Vec<&str> = include_str!("../../tests/formats/exchange-1.txt").lines().collect();
    let service = include_str!("../../tests/formats/exchange-1-service.txt");
    let (driver, cluster) = service.trim().split_once(' ').unwrap();
    let keys = Keys::new(&Secrets::parse("the cluster's first secret").unwrap(), driver, cluster);
    let question: Question = keys.open(lines[1].as_bytes(), lines[0].as_bytes()).unwrap();
    let RawAnswer(mut recorded) = keys.open(lines[3].as_bytes(), lines[2].as_bytes()).unwrap();
    // The recording lacks this field, which every released version sends.
    recorded["edition"] = 1.into();
    let answer: Answer = serde_json::from_value(recorded.clone()).unwrap();
    assert_eq!(answer.nonce, question.nonce);
    let written = serde_json::to_string(&answer).unwrap();
    assert!(covers(&written.parse().unwrap(), &recorded));
    assert_eq!(written.replace(r#","edition":1}"#, "}"), lines[3]);
}

#[test]
fn new_connections_wait_and_the_peers_hurry_once_an_elected_primary_names_its_heir() {
    let mut primary = sample(1, |it| it.is_steady() && it.task.seats[0].is_synced());
    primary.address = Some([10, 0, 0, 1].into());
    primary.role.leads = true;
    primary.task.replica.heir = None;
    primary.task.replica.standing = Standing::Primary { term: 1, confirmed: Some(1) };
    let destination = |own: &Report| Topology::of(own, &PeerReports::default()).primary;
    assert_eq!((destination(&primary), primary.is_urgent()), (primary.address, false));

    primary.task.replica.heir = Some(primary.task.seats[0].id);
    assert_eq!((destination(&primary), primary.is_urgent()), (None, true));
}
