//! How long writes stop when one host of two servers and a witness is lost.

use crate::conformance::{GALERA, POSTGRES, VALKEY, witness};

#[test]
#[ignore = "a benchmark"]
fn each_host_fails() {
    for engine in [POSTGRES, VALKEY, GALERA] {
        for (fault, seconds) in witness::stalls(engine) {
            println!("FIGURE {} with a witness, {fault}: {seconds:.1} s", engine.image);
        }
    }
}
