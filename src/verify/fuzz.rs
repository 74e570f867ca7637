//! Gives a parser damaged copies of good input. Each target is a test named `fuzz_…` beside its parser.
//!
//! It tries a few thousand inputs from a fixed seed, or goes on for `FUZZ_SECONDS` from a random one.
//! `SEED` repeats a run. Coverage does not guide it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use fastrand::Rng;

use super::number;

const USUAL_INPUTS: u64 = 3000;
const LONGEST_INPUT: usize = 1 << 17;
/// These take the place of a word or a number, which keeps most input well formed.
const EXTREMES: [&str; 14] = [
    "",
    "0",
    "-1",
    "65536",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "18446744073709551616",
    "1e999",
    "null",
    "9999",
    "é\u{85}",
    "\\u0000",
    "../..",
];

/// `parse` says whether it has accepted the input. It must not panic, and must accept each sample.
pub fn fuzz(samples: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    assert!(samples.iter().all(|sample| parse(sample)));
    let (seconds, start) = (number("FUZZ_SECONDS"), Instant::now());
    let seed = number("SEED").or(seconds.map(|_| fastrand::u64(..))).unwrap_or(1);
    let (mut random, mut tried, mut accepted) = (Rng::with_seed(seed), 0, 0);
    while seconds.map_or(tried < USUAL_INPUTS, |seconds| start.elapsed().as_secs() < seconds) {
        let mut input = samples[random.usize(..samples.len())].to_vec();
        for _ in 0..1 << random.u8(..3) {
            let other = samples[random.usize(..samples.len())];
            damage(&mut input, other, &mut random);
        }
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| parse(&input))) else {
            panic!("SEED={seed}, with the input {}", input.escape_ascii());
        };
        tried += 1;
        accepted += u64::from(is_accepted);
    }
    let target = std::thread::current().name().unwrap_or_default().to_owned();
    eprintln!("{target}: SEED={seed}, {tried} inputs, of which it accepted {accepted}");
    assert!(0 < accepted && accepted < tried);
}

/// The same for a parser of text.
pub fn fuzz_text(samples: &[impl AsRef<[u8]>], parse: impl Fn(&str) -> bool) {
    fuzz(samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}

/// The result of a read from bytes in memory, which never has to wait.
pub fn at_once<T>(read: impl Future<Output = T>) -> T {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    match std::pin::pin!(read).poll(&mut context) {
        std::task::Poll::Ready(result) => result,
        std::task::Poll::Pending => panic!("it waits for more"),
    }
}

fn damage(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let mut part_of = |bytes: &[u8]| {
        let (start, most) = (random.usize(..=bytes.len()), 1 << random.u8(..8));
        start..bytes.len().min(start + random.usize(1..=most))
    };
    let (mut place, foreign) = (part_of(input), part_of(other));
    let new = match random.u8(..8) {
        0 => Vec::new(),
        1 => other[foreign].to_vec(),
        // This makes deep nests and long lists.
        2 => input[place.clone()].repeat(1 << random.u8(1..11)),
        3 => vec![*random.choice(&[0, 0x7f, 0x80, 0xff]).unwrap(); place.len()],
        4 => {
            place.end = place.end.min(place.start + 1);
            vec![random.u8(..)]
        }
        _ => {
            let is_border = |byte: &u8| !byte.is_ascii_alphanumeric();
            let start = input[..place.start].iter().rposition(is_border).map_or(0, |at| at + 1);
            let length = input[start..].iter().position(is_border).unwrap_or(input.len() - start);
            place = start..start + length;
            random.choice(EXTREMES).unwrap().into()
        }
    };
    input.splice(place, new);
    input.truncate(LONGEST_INPUT);
}
