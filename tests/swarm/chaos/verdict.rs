//! The promises, as checks of what the clients were told against what the members hold.

use std::collections::BTreeSet;

use crate::conformance::{Operation, Outcome, rival_terms};

pub type Keys = BTreeSet<String>;

/// Each has the keys or the terms that show it.
#[derive(Debug, PartialEq)]
pub enum Finding {
    LostWrites(Sample),
    FailedWritesAppear(Sample),
    MembersDiffer(Sample),
    StaleReads(Sample),
    TwoPrimaries(Sample),
}

#[derive(Debug, PartialEq)]
pub struct Sample {
    pub count: usize,
    pub first: Vec<String>,
}

fn sample(all: impl IntoIterator<Item = impl ToString>) -> Option<Sample> {
    let all: Vec<String> = all.into_iter().map(|it| it.to_string()).collect();
    (!all.is_empty()).then(|| Sample { count: all.len(), first: all.into_iter().take(5).collect() })
}

pub fn difference(copies: &[Keys]) -> Option<Finding> {
    let odd: BTreeSet<&String> =
        copies.iter().flat_map(|copy| copy.symmetric_difference(&copies[0])).collect();
    sample(odd).map(Finding::MembersDiffer)
}

pub fn of_history(history: &[Operation], copies: &[Keys], reads_are_current: bool) -> Vec<Finding> {
    let keys = |outcome| history.iter().filter(move |it| it.outcome == outcome).map(|it| &it.key);
    let is_on_all = |key: &&String| copies.iter().all(|copy| copy.contains(*key));
    let is_on_any = |key: &&String| copies.iter().any(|copy| copy.contains(*key));
    assert!(keys(Outcome::Acknowledged).next().is_some() && !copies.is_empty());
    let findings = [
        sample(keys(Outcome::Acknowledged).filter(|key| !is_on_all(key))).map(Finding::LostWrites),
        sample(keys(Outcome::Failed).filter(is_on_any)).map(Finding::FailedWritesAppear),
        sample(keys(Outcome::NotFound).filter(|_| reads_are_current)).map(Finding::StaleReads),
        sample(rival_terms(history)).map(Finding::TwoPrimaries),
    ];
    findings.into_iter().flatten().collect()
}

#[test]
fn each_check_finds_its_fault_and_an_unknown_write_may_go_either_way() {
    let judge = |lines: &str, copies: &[&str]| {
        let history: Vec<Operation> = lines.split(", ").map(Operation::parse).collect();
        let copies: Vec<Keys> =
            copies.iter().map(|keys| keys.split(' ').map(Into::into).collect()).collect();
        let findings = difference(&copies).into_iter().chain(of_history(&history, &copies, true));
        findings
            .map(|it| format!("{it:?}").split('(').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let sound =
        "acknowledged a 1 x 1 2, unknown b 1 x 2 3, failed c 1 x 3 4, acknowledged d 2 y 5 6";
    assert!(judge(sound, &["a d", "a d"]).is_empty() && judge(sound, &["a b d"]).is_empty());
    assert_eq!(judge(sound, &["d"]), ["LostWrites"]);
    assert_eq!(judge(sound, &["a c d"]), ["FailedWritesAppear"]);
    assert_eq!(judge(sound, &["a d", "a b d"]), ["MembersDiffer"]);
    assert_eq!(judge(&format!("{sound}, not-found a 2 y 7 8"), &["a d"]), ["StaleReads"]);
    for late in ["acknowledged e 1 x 7 8", "acknowledged e 2 z 7 8"] {
        assert_eq!(judge(&format!("{sound}, {late}"), &["a d e"]), ["TwoPrimaries"]);
    }
}
