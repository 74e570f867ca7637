//! Each figure is printed as a row of `docs/benchmarks.md`, and replaces the row of that name there.

use std::fs;
use std::path::PathBuf;

use super::chart;
use crate::lab::project;

/// What a median must keep to.
#[derive(Clone, Copy)]
pub enum Target {
    RatioAtMost(f64),
    RatioAtLeast(f64),
    /// In the figure's own unit.
    AtMost(f64),
    /// A ratio or a value, of which one is enough.
    Either(f64, f64),
    None,
}

impl Target {
    fn cell(self, unit: &str, value: f64, ratio: f64) -> String {
        let (words, is_met) = match self {
            Self::RatioAtMost(most) => (format!("A ratio of at most {most}"), ratio <= most),
            Self::RatioAtLeast(least) => (format!("A ratio of at least {least}"), ratio >= least),
            Self::AtMost(most) => {
                (format!("At most {} {unit}", rounded(most, most)), value <= most)
            }
            Self::Either(most_ratio, most) => (
                format!("A ratio of {most_ratio}, or {} {unit}", rounded(most, most)),
                ratio <= most_ratio || value <= most,
            ),
            Self::None => return String::new(),
        };
        format!("{}{}", words.trim_end(), if is_met { "" } else { ", **missed**" })
    }
}

pub fn page() -> PathBuf {
    project().join("docs/benchmarks.md")
}

pub fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// With as many decimals as suit a number of this size.
fn rounded(value: f64, size: f64) -> String {
    let decimals = match size {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// The median, and in brackets the least and the greatest.
fn summary(values: &[f64], unit: &str) -> String {
    let middle = median(values);
    let [least, greatest] =
        [f64::min, f64::max].map(|pick| values.iter().copied().fold(middle, pick));
    let figure = format!("{} {unit}", rounded(middle, middle)).trim_end().to_owned();
    if least == greatest {
        return figure;
    }
    format!("{figure} ({} to {})", rounded(least, greatest), rounded(greatest, greatest))
}

/// Each run is slotinit's figure and its baseline's.
pub fn report(what: &str, unit: &str, runs: &[(f64, f64)], target: Target) {
    let (own, baseline): (Vec<f64>, Vec<f64>) = runs.iter().copied().unzip();
    let ratios: Vec<f64> = runs.iter().map(|(own, baseline)| own / baseline).collect();
    let verdict = target.cell(unit, median(&own), median(&ratios));
    record(what, [summary(&own, unit), summary(&baseline, unit), summary(&ratios, ""), verdict]);
}

/// For a figure that has no baseline.
pub fn report_alone(what: &str, unit: &str, values: &[f64], target: Target) {
    let verdict = target.cell(unit, median(values), f64::NAN);
    record(what, [summary(values, unit), String::new(), String::new(), verdict]);
}

fn record(what: &str, cells: [String; 4]) {
    let start = format!("| {what} |");
    let row = format!("{start} {} |", cells.join(" | ")).replace("  ", " ");
    println!("\nFIGURE {row}");
    let old = fs::read_to_string(page()).unwrap();
    let lines = old.lines().map(|line| if line.starts_with(&start) { &row } else { line });
    let new: String = lines.flat_map(|line| [line, "\n"]).collect();
    assert!(new.contains(&row), "{} has no row for this figure", page().display());
    fs::write(page(), &new).unwrap();
    fs::write(chart::file(), chart::draw(&new)).unwrap();
}

#[test]
fn a_figure_has_its_spread_and_a_missed_target_says_so() {
    assert_eq!(summary(&[0.4, 12.0, 0.2], "s"), "0.40 s (0.2 to 12.0)");
    assert_eq!(summary(&[0.0, 0.0], ""), "0");
    assert_eq!(Target::Either(0.5, 1.2).cell("s", 1.1, 0.9), "A ratio of 0.5, or 1.20 s");
    assert!(Target::Either(0.5, 1.2).cell("s", 1.3, 0.9).ends_with("**missed**"));
    assert!(Target::RatioAtLeast(1.0).cell("s", 1.3, 0.9).ends_with("**missed**"));
}
