//! A member that has just taken a full copy loses power. The copy must be on its disk by then.

use super::subject::{Layout, Subject};
use crate::conformance::{ETCD, Engine, GALERA, MONGODB, POSTGRES, VALKEY};

fn loses_power(engine: Engine) {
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
    subject.assert_never_said("the engine ended with");
    assert_eq!(subject.judge().1, []);
}

macro_rules! engines {
    ($($name:ident = $engine:expr),+) => {$(
        #[test]
        #[ignore = "needs root and Docker"]
        fn $name() {
            loses_power($engine);
        }
    )+};
}

engines!(galera = GALERA, postgres = POSTGRES, valkey = VALKEY, etcd = ETCD, mongodb = MONGODB);
