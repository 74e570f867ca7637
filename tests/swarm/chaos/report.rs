//! A run's files in `target/chaos/`: the tasks' logs, and a page with a plot of latency and faults over time.

use std::collections::BTreeMap;
use std::fs;

use super::faults::Fault;
use super::storm::{Storm, Strike};
use super::verdict::Finding;
use crate::conformance::{Operation, Outcome};
use crate::lab::project;

/// In pixels.
const SECOND: f64 = 3.0;
const DECADE: f64 = 50.0;
const LEFT: f64 = 60.0;
const TOP: f64 = 130.0;
/// The plot's scale goes from a tenth of a millisecond to 100 s.
const SCALE: [&str; 7] = ["100 s", "10 s", "1 s", "100 ms", "10 ms", "1 ms", "0.1 ms"];

/// The latencies of each second's acknowledged writes, in order.
type Seconds = BTreeMap<u64, Vec<f64>>;

pub fn write(name: &str, storm: &Storm, history: &[Operation], findings: &[Finding], log: &str) {
    let mut seconds = Seconds::new();
    for write in history.iter().filter(|it| it.outcome == Outcome::Acknowledged) {
        seconds.entry(write.answered as u64).or_default().push(write.answered - write.sent);
    }
    seconds.values_mut().for_each(|latencies| latencies.sort_by(f64::total_cmp));
    let summary = format!("{name}: {} Findings: {findings:?}.", counts(storm, history, &seconds));
    eprintln!("{summary}");
    let page = format!(
        "<!doctype html><meta charset=utf-8><title>{name}</title><body style='font: 15px sans-serif'><p>{summary}\
         <p>Each second with acknowledged writes has their median latency in blue, and their longest in red.\
         <br>{}",
        plot(storm, &seconds)
    );
    let folder = project().join("target/chaos");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(format!("{name}.html")), page).unwrap();
    fs::write(folder.join(format!("{name}.log")), log).unwrap();
}

fn counts(storm: &Storm, history: &[Operation], seconds: &Seconds) -> String {
    let count = |outcome| history.iter().filter(|it| it.outcome == outcome).count();
    let mut rates: Vec<usize> = seconds.values().map(Vec::len).collect();
    rates.sort();
    let on_all = [Fault::PowerLossOnAll, Fault::PowerLossAnyTime];
    format!(
        "SEED={}, {} faults, {} of them power losses on all nodes. The slowest healing took {:.0} s. {} writes were \
         acknowledged, {} in the median second that had any. {} failed, and {} are unknown. {} reads found their \
         write, and {} did not.",
        storm.seed,
        storm.strikes.len(),
        storm.strikes.iter().filter(|it| on_all.contains(&it.fault)).count(),
        storm.slowest_healing,
        count(Outcome::Acknowledged),
        rates[rates.len() / 2],
        count(Outcome::Failed),
        count(Outcome::Unknown),
        count(Outcome::Found),
        count(Outcome::NotFound),
    )
}

fn plot(storm: &Storm, seconds: &Seconds) -> String {
    let (first, last) = (*seconds.keys().next().unwrap(), *seconds.keys().last().unwrap());
    let x = |time: f64| LEFT + (time - first as f64) * SECOND;
    let y = |latency: f64| TOP + (2.0 - latency.clamp(1e-4, 100.0).log10()) * DECADE;
    let (right, bottom) = (x(last as f64) + LEFT, y(0.0));
    let mut shapes = Vec::new();
    for (index, label) in SCALE.iter().enumerate() {
        let y = TOP + index as f64 * DECADE;
        shapes.push(format!(
            "<text y={y}>{label}</text><path d='M{LEFT} {y}H{right}' stroke=#ddd />"
        ));
    }
    for time in (first..last).step_by(60) {
        let (x, y) = (x(time as f64), bottom + 20.0);
        shapes.push(format!("<text x={x} y={y}>{} min</text>", (time - first) / 60));
    }
    for Strike { fault, node, began, ended } in &storm.strikes {
        let (x, width) = (x(*began), ((ended - began) * SECOND).max(1.0));
        shapes.push(format!(
            "<rect x={x:.0} y={TOP} width={width:.0} height={} fill=#e908 />\
             <text transform='translate({x:.0} {TOP}) rotate(-70)'>{fault:?} {node}</text>",
            bottom - TOP
        ));
    }
    for (second, latencies) in seconds {
        for (index, colour) in [(latencies.len() - 1, "#c22"), (latencies.len() / 2, "#15b")] {
            let (x, y) = (x(*second as f64), y(latencies[index]));
            shapes.push(format!("<circle cx={x} cy={y:.0} r=1.5 fill={colour} />"));
        }
    }
    format!("<svg width={right} height={} font-size=11>{}</svg>", bottom + 30.0, shapes.concat())
}
