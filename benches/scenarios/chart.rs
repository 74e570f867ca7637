//! The README's chart, drawn from the rows of `docs/benchmarks.md`.

use std::path::PathBuf;

use super::failover::{SITUATIONS, TITLES};
use crate::lab::project;

/// In pixels.
const LEFT: f64 = 90.0;
const TOP: f64 = 64.0;
const PANEL: f64 = 200.0;
const LONGEST_BAR: f64 = 145.0;
const ROW: f64 = 36.0;
const BAR: f64 = 13.0;
const COLOURS: [&str; 2] = ["#1558b0", "#a6adb5"];

pub fn file() -> PathBuf {
    project().join("docs/benchmarks.svg")
}

/// The medians of slotinit and of its baseline, if the page has them.
fn medians(page: &str, what: &str) -> Option<[f64; 2]> {
    let row = page.lines().find_map(|line| line.strip_prefix(&format!("| {what} |")))?;
    let mut numbers = row.split('|').map(|cell| cell.split_whitespace().next()?.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

fn text(x: f64, y: f64, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y:.0}'>{words}</text>")
}

fn bar(x: f64, y: f64, width: f64, colour: &str, label: &str) -> String {
    let shape =
        format!("<rect x='{x:.0}' y='{y:.0}' width='{width:.0}' height='{BAR}' fill='{colour}'/>");
    shape + &text(x + width + 4.0, y + BAR - 2.0, label)
}

/// One panel for each situation, each with a scale of its own.
pub fn draw(page: &str) -> String {
    let top_of = |row: usize| TOP + row as f64 * ROW;
    let mut shapes = vec![
        text(10.0, 22.0, "<tspan font-weight='bold'>Seconds without an acknowledged write</tspan>"),
        bar(LEFT + 2.0 * PANEL, 11.0, BAR, COLOURS[0], "slotinit"),
        bar(LEFT + 2.4 * PANEL, 11.0, BAR, COLOURS[1], "By hand, HAProxy, Patroni or Sentinel"),
    ];
    shapes.extend(TITLES.iter().enumerate().map(|(row, it)| text(10.0, top_of(row) + 18.0, it.1)));
    for (column, situation) in SITUATIONS.iter().enumerate() {
        let left = LEFT + column as f64 * PANEL;
        let rows = TITLES.map(|(_, title)| medians(page, &format!("{title}, {situation}")));
        let longest = rows.iter().flatten().flatten().copied().fold(0.0, f64::max);
        shapes.push(text(left, TOP - 12.0, &format!("In {situation}")));
        for (row, pair) in rows.into_iter().enumerate() {
            let Some(pair) = pair else {
                shapes.push(text(left, top_of(row) + 18.0, "not measured"));
                continue;
            };
            for (index, seconds) in pair.into_iter().enumerate() {
                let (top, width) =
                    (top_of(row) + index as f64 * (BAR + 1.0), seconds / longest * LONGEST_BAR);
                shapes.push(bar(left, top, width.max(1.0), COLOURS[index], &seconds.to_string()));
            }
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}\n</svg>\n",
        LEFT + PANEL * SITUATIONS.len() as f64,
        top_of(TITLES.len()) + 4.0,
        shapes.join("\n")
    )
}

#[test]
fn the_chart_shows_what_the_page_says() {
    let read = |path| std::fs::read_to_string(path).unwrap();
    assert_eq!(medians("| a | 0.5 s (0 to 1) | 2 s | 0.25 | |", "a"), Some([0.5, 2.0]));
    assert!(read(file()) == draw(&read(super::figures::page())), "any benchmark draws it anew");
}
