//! The rows that make a database large.

use crate::conformance::Engine;

/// So many make 2 GB.
pub const BATCHES: u64 = 80;
/// With its index, a batch has about 25 MB. Half of each row is random, and half repeats.
const BATCH: u64 = 50_000;
const ROW: &str = "CONCAT(MD5(CONCAT(seq, 'a')), MD5(CONCAT(seq, 'b')), MD5(CONCAT(seq, 'c')), \
    MD5(CONCAT(seq, 'd')), REPEAT(MD5(CONCAT(seq, 'e')), 10))";

/// The first makes the table, and each further one adds a batch.
pub fn statements(engine: Engine, batches: u64) -> impl Iterator<Item = String> {
    let is_postgres = engine.image == "postgres";
    // A vacuum of the new rows would fall into some runs and not others.
    let options = if is_postgres { "WITH (autovacuum_enabled = off)" } else { "" };
    let insert = move |batch| {
        let (first, last) = (batch * BATCH + 1, (batch + 1) * BATCH);
        let numbers = match is_postgres {
            true => format!("generate_series({first}, {last}) seq"),
            false => format!("seq_{first}_to_{last}"),
        };
        format!("INSERT INTO ballast SELECT seq, {ROW} FROM {numbers}")
    };
    let create = format!("CREATE TABLE ballast (id bigint PRIMARY KEY, words text) {options}");
    [create].into_iter().chain((0..batches).map(insert))
}
