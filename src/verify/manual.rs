//! Holds the manual to the source. `REWRITE=1 cargo test verify::manual` writes its generated pages.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::settings::TOPICS;
use crate::core::ReasonCode;

fn project() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

fn page(name: &str) -> PathBuf {
    project().join("docs").join(name).with_extension("md")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// What stands above the mark is written by hand.
fn assert_generated(name: &str, source: &str, text: &str) {
    let mark = format!("<!-- The rest is made from {source}. -->\n");
    let old = read(&page(name));
    let new = format!("{}{mark}{text}", old.split_once(&mark).unwrap().0);
    if std::env::var_os("REWRITE").is_some() {
        fs::write(page(name), &new).unwrap();
    }
    assert!(read(&page(name)) == new, "docs/{name}.md is out of date");
}

/// The anchor of each heading, as a code host makes it.
fn anchors(text: &str) -> Vec<String> {
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    headings
        .map(|(_, it)| it.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect())
        .collect()
}

#[test]
fn the_page_of_settings_is_current() {
    let mut text = String::new();
    for topic in TOPICS {
        text += &format!(
            "\n## {}\n\n| `SLOTINIT_…` | Default | Meaning |\n|---|---|---|\n",
            topic.title
        );
        for setting in topic.settings {
            let (meaning, default) =
                setting.help.split_once(" [default: ").unwrap_or((setting.help, ""));
            let default = default.trim_end_matches(']').replace('*', "\\*");
            text += &format!("| `{}` | {default} | {meaning}. |\n", setting.name);
        }
    }
    assert_generated("settings", "src/config/settings.rs", &text);
}

#[test]
fn the_page_of_reasons_is_current_and_the_runbook_has_no_other() {
    let runbook = read(&page("runbook"));
    let explained: Vec<&str> =
        runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let (mut rows, mut meaning) = (Vec::new(), Vec::new());
    let source = include_str!("../core/reason_code.rs").split_once("ReasonCode {").unwrap().1;
    for line in source.lines().map(str::trim).take_while(|line| *line != "}") {
        meaning.extend(line.strip_prefix("/// "));
        if let Some(code) = line.split_once(" = \"").map(|(_, it)| it.trim_end_matches("\",")) {
            assert!(!meaning.is_empty(), "{code} needs a comment");
            let name = if explained.contains(&code) {
                format!("[`{code}`](runbook.md#{code})")
            } else {
                format!("`{code}`")
            };
            rows.push((code, format!("| {name} | {} |\n", std::mem::take(&mut meaning).join(" "))));
        }
    }
    rows.sort();
    assert_eq!(rows.len(), ReasonCode::KNOWN.len());
    assert!(explained.iter().all(|code| rows.iter().any(|(known, _)| known == code)));
    let table: String = rows.into_iter().map(|(_, row)| row).collect();
    assert_generated(
        "reasons",
        "src/core/reason_code.rs",
        &format!("\n| Code | Meaning |\n|---|---|\n{table}"),
    );
}

#[test]
fn the_reference_has_each_exit_code_and_no_other() {
    let arms = include_str!("../error.rs").lines().filter_map(|line| line.split_once("(_) => "));
    let known: Vec<&str> = arms.map(|(_, code)| code.trim_end_matches(',')).collect();
    let reference = read(&page("reference"));
    let section = reference.split("\n## ").find(|it| it.starts_with("Exit codes")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
    assert_eq!(cells.skip(1).flat_map(|cell| cell.split(", ")).collect::<Vec<_>>(), known);
}

#[test]
fn each_link_leads_somewhere_and_the_readme_names_each_page() {
    let pages = fs::read_dir(project().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> =
        pages.filter(|path| path.extension().is_some_and(|it| it == "md")).collect();
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| project().join(name));
    let mut broken = Vec::new();
    for from in pages.iter().chain(&top) {
        for link in read(from).split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let to = if file.is_empty() { from.clone() } else { from.with_file_name(file) };
            if !to.exists() || (!anchor.is_empty() && !anchors(&read(&to)).contains(&anchor.into()))
            {
                broken.push(format!("{}: {link}", from.display()));
            }
        }
    }
    let readme = read(&top[0]);
    let names = pages.iter().map(|path| format!("(docs/{})", path.file_name().unwrap().display()));
    broken.extend(names.filter(|link| !readme.contains(link)));
    assert!(broken.is_empty(), "{broken:#?}");
}
