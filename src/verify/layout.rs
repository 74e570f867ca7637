//! Checks on the source's layout, which no compiler makes.

use std::path::Path;

/// Each line of each Rust file below `src`, with the file's path from there.
fn lines() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut lines = Vec::new();
    for file in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(&root).unwrap().to_str().unwrap();
        if path.ends_with(".rs") && path != "verify/layout.rs" {
            let text = std::fs::read_to_string(file.path()).unwrap();
            lines.extend(text.lines().map(|line| (path.to_owned(), line.to_owned())));
        }
    }
    lines
}

/// Fails if a line `offends`. It must hold for `sample`, which shows that the check can fail.
fn forbid(sample: (&str, &str), offends: impl Fn(&str, &str) -> bool) {
    assert!(offends(sample.0, sample.1));
    let mut found = lines();
    found.retain(|(path, line)| offends(path, line));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_core_has_no_io_and_no_clock() {
    const IMPURE: [&str; 14] = [
        "tokio",
        "async ",
        "tracing",
        "serde",
        "nix::",
        "std::fs",
        "std::io",
        "std::env",
        "std::process",
        "std::thread",
        "Instant",
        "SystemTime",
        "TcpStream",
        "println!",
    ];
    forbid(("core/node.rs", "use crate::storage::Volume;"), |path, line| {
        let is_allowed = |rest: &str| {
            rest.starts_with("core") || rest.starts_with("error") || path.ends_with("tests.rs")
        };
        let code = line.split("//").next().unwrap();
        path.starts_with("core/")
            && (IMPURE.iter().any(|word| code.contains(word))
                || !code.split("crate::").skip(1).all(is_allowed))
    });
}

#[test]
fn no_protocol_calls_another() {
    const PROTOCOLS: [&str; 4] = ["election", "group", "registry", "voters"];
    forbid(("core/protocol/voters/mod.rs", "use super::group::Group;"), |path, line| {
        let is_in = |name: &str| path.starts_with(&format!("core/protocol/{name}"));
        let names = |name: &str| {
            ["protocol", "super"].iter().any(|parent| line.contains(&format!("{parent}::{name}")))
        };
        PROTOCOLS
            .iter()
            .any(|own| is_in(own) && PROTOCOLS.iter().any(|other| other != own && names(other)))
    });
}

#[test]
fn no_engines_name_appears_outside_the_engines() {
    const NAMES: [&str; 12] = [
        "etcd",
        "galera",
        "mariadb",
        "mongo",
        "mysql",
        "nats",
        "patroni",
        "postgres",
        "rabbit",
        "redis",
        "valkey",
        "zookeeper",
    ];
    forbid(("runtime/run.rs", "// Galera needs this."), |path, line| {
        !path.starts_with("engines/") && NAMES.iter().any(|name| line.to_lowercase().contains(name))
    });
}

#[test]
fn no_error_is_a_bare_string() {
    forbid(("cli/run.rs", "fn run() -> Result<Vec<u8>, String> {"), |_, line| {
        line.match_indices("Result<").any(|(start, _)| {
            error_type(&line[start + 7..]).is_some_and(|it| ["String", "&str"].contains(&it))
        })
    });
}

/// The second of the type arguments that `text` begins with.
fn error_type(text: &str) -> Option<&str> {
    let (mut depth, mut comma) = (0, None);
    for (index, letter) in text.char_indices() {
        match letter {
            '<' | '(' | '[' => depth += 1,
            '>' if depth == 0 => return Some(text[comma? + 1..index].trim()),
            '>' | ')' | ']' => depth -= 1,
            ',' if depth == 0 => comma = Some(index),
            _ => {}
        }
    }
    None
}
