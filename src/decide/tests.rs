//! What holds of the decision for any reports at all. `checks/` tests it in whole clusters.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::checks::samples;

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..samples::seeded() })]

    #[test]
    fn no_epoch_begins_beside_a_running_engine_or_a_stranger(me in samples::report(), peers in vec(samples::report(), 0..3), stranger: bool) {
        if me.task.seats.is_empty() {
            return Ok(());
        }
        let peers: Vec<&Task> = peers.iter().map(|report| &report.task).collect();
        let strangers = vec![String::new(); stranger.into()];
        let policy = Policy { expect: Some(1), bootstrap: true };
        let facts = Facts { me: &me.task, peers: &peers, strangers: &strangers, unresolved: &[], policy };
        let begins = matches!(decide(&facts).plan, Plan::Initialise | Plan::Ask(..) | Plan::Promise(..) | Plan::Found(_));
        prop_assert!(!(begins && (stranger || facts.seats().any(Seat::is_running))));
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_reason() {
    let arms = include_str!("reason.rs")
        .split("=> ")
        .filter_map(|arm| arm.trim_start_matches(['{', '\n', ' ']).strip_prefix("(\""));
    let mut codes: Vec<&str> = arms.map(|arm| arm.split('"').next().unwrap()).collect();
    let runbook = include_str!("../../docs/runbook.md");
    let mut entries: Vec<&str> =
        runbook.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    entries.extend(runbook.lines().filter_map(|line| line.strip_prefix("### ")));
    codes.sort();
    entries.sort();
    assert!(codes.contains(&"missing"));
    assert_eq!(codes, entries);
}
