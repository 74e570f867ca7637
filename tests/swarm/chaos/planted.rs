//! Real faults that the runner must find. Without these, a pass could mean that it sees nothing.

use super::subject::{Layout, Subject, plain_server};
use super::verdict::Finding;
use crate::common::{run, until};
use crate::conformance::{History, VALKEY, rival_terms};
use crate::lab::Lab;
use crate::single::await_holder;

fn under_writes(syncs: &str) -> Subject {
    let subject = Subject::new(VALKEY, Layout::Single);
    subject.deploy_under_writes(subject.single(syncs));
    subject
}

#[test]
#[ignore = "needs root and Docker"]
fn a_skipped_fsync_passes_a_crash_and_loses_writes_with_the_power() {
    for loses_power in [false, true] {
        let subject = under_writes("no");
        if loses_power {
            subject.cut_power(&[2])
        } else {
            subject.crash([2])
        }
        subject.boot(2);
        subject.await_whole();
        subject.remove_writers();
        let (_, findings) = subject.judge();
        assert_eq!(matches!(findings[..], [Finding::LostWrites(_)]), loses_power, "{findings:?}");
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_dropped_write_is_found() {
    let subject = under_writes("always");
    let key = History::of(&subject).keys().next().unwrap();
    let drop = format!("SLOTINIT_DRIVER=valkey {} cli DEL {key}", subject.script());
    assert_eq!(subject.shell(&await_holder(&subject, 2), &drop).ok(), "1");
    subject.remove_writers();
    let (_, findings) = subject.judge();
    assert!(matches!(&findings[..], [Finding::LostWrites(lost)] if lost.first == [key]));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_second_primary_is_found() {
    let subject = under_writes("always");
    let server = plain_server("--dir /tmp --port 6380");
    let rival = format!("({server}) & /clients/steady 20 rival");
    let writer = subject.docker(1, "ps --quiet --filter name=_writer").ok();
    run(Lab::client(&subject, 1).args(["exec", "--detach", &writer, "sh", "-c", &rival])).ok();
    until("both acknowledge", || !rival_terms(&History::of(&subject).operations()).is_empty());
    subject.remove_writers();
    let (_, findings) = subject.judge();
    assert!(findings.iter().any(|it| matches!(it, Finding::TwoPrimaries(_))), "{findings:?}");
}
