//! The power fails just after an engine has made its data, which must be on the disk by then.
//! Half a minute later, the kernel would have written it back by itself.

use super::subject::{Layout, Subject};
use crate::conformance::Engine;

fn after_a_first_start(engine: Engine) {
    let subject = Subject::new(engine, Layout::Three);
    subject.start();
    subject.cut_power(&[1, 2, 3]);
    subject.numbers().for_each(|node| subject.boot(node));
    subject.await_whole();
    subject.remove_writers();
    assert_unharmed(&subject);
}

fn after_a_copy(engine: Engine) {
    let subject = Subject::new(engine, Layout::Three);
    subject.start();
    // A member that had to catch up would give the kernel time to write the copy back.
    subject.remove_writers();
    subject.crash([3]);
    subject.replace_disk(3);
    subject.boot(3);
    subject.await_synced(3);
    subject.cut_power(&[3]);
    subject.boot(3);
    subject.await_synced(3);
    assert_unharmed(&subject);
}

/// A crash could hide damage behind a second copy.
fn assert_unharmed(subject: &Subject) {
    assert_eq!(subject.count("the engine ended with"), 0);
    assert_eq!(subject.judge().1, []);
}

scenarios_of_each_engine!(
    after_a_first_start = super::after_a_first_start,
    after_a_copy = super::after_a_copy,
);
