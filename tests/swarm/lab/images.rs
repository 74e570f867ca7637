//! The images, built once for each run by `images/build`, and linked into every node's disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use super::node::{self, Machine, Switch};
use super::{project, scratch};
use crate::common::{run, sh};

pub const CURRENT: &str = "slotinit/galera";
/// MariaDB 10.11.
pub const OLD: &str = "slotinit/galera:old";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Images {
    TwoGaleras,
    /// PostgreSQL 16 and 17 with the tag `both`, and only 16 with `both-old`.
    TwoPostgres,
    /// By its name for `images/build`.
    Engine(&'static str),
    /// The same with further packages, with commas between them.
    With(&'static str, &'static str),
    /// The same with the newest version that can be had.
    Newest(&'static str),
    /// The same with Debian 12's version.
    Oldest(&'static str),
    /// The engine's image, and the same with the tag `released`, as the last release made it.
    WithRelease(&'static str),
    /// Gitea, HAProxy and Traefik.
    Web,
}

/// Each run has its own copy, so that a later build does not change the images under it.
static BUILT: Mutex<BTreeMap<Images, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());

pub fn install(disk: &Path, set: Images) {
    let built = BUILT.lock().unwrap().entry(set).or_default().clone();
    link(built.get_or_init(|| super::guest::images().unwrap_or_else(|| build(set))), disk);
}

/// Docker never changes a layer's files in place, so hard links do.
fn link(from: &Path, to: &Path) {
    sh(
        r#"mkdir -p "$2/data"; cp -al "$1/data/overlay2" "$2/data"; cp -a "$1/data/image" "$2/data""#,
        &[&from, &to],
    );
}

fn build(set: Images) -> PathBuf {
    let engine = if std::env::var_os("ENGINE_ROOT").is_some() { "other" } else { "own" };
    let (label, name) = match set {
        Images::Engine(name) => (name.to_owned(), name),
        Images::With(name, packages) => {
            (format!("{name}-with-{}", packages.replace(',', "-")), name)
        }
        Images::Newest(name) => (format!("newest-{name}"), name),
        Images::WithRelease(name) => (format!("released-{name}"), name),
        Images::Oldest(name) => (format!("oldest-{name}"), name),
        Images::TwoPostgres => (format!("{set:?}"), "postgres"),
        _ => (format!("{set:?}"), "galera"),
    };
    let dir = scratch().join(format!("images-{engine}-{label}/builder"));
    fs::create_dir_all(&dir).unwrap();
    let lock = fs::File::create(dir.join("lock")).unwrap();
    lock.lock().unwrap();
    let switch = Switch::new();
    let builder = Machine::with_docker(&switch, 1, &dir, "/slotinit-lab");
    let base = std::env::var("BASE").unwrap_or("debian:trixie".into());
    let also = |name: &str| match set {
        Images::With(_, packages) => packages.to_owned(),
        _ => client_packages(name),
    };
    let build = |script: &str, name: &str, image: &str, base: &str| {
        let mut command = Command::new(project().join(script));
        outside_cargo(&mut command).arg(name).env("DOCKER_HOST", node::host(&dir));
        run(command.env("ALSO", also(name)).env("BASE", base).env("IMAGE", image)).ok();
    };
    if let Images::WithRelease(_) = set {
        build("tests/swarm/lab/released", name, &format!("slotinit/{name}:released"), &base);
    }
    match set {
        Images::Web => build("tests/swarm/lab/web-images", name, "", ""),
        Images::Newest(_) => {
            // A build that only the tests may use has a script of its own.
            let own = format!("tests/swarm/lab/newest-{name}");
            let script = if project().join(&own).exists() { &own } else { "images/build" };
            build(script, name, &format!("slotinit/{name}"), "conda-forge");
        }
        Images::Oldest(_) => {
            build("images/build", name, &format!("slotinit/{name}"), "debian:bookworm")
        }
        _ => build("images/build", name, &format!("slotinit/{name}"), &base),
    }
    if set == Images::TwoGaleras {
        build("images/build", name, OLD, "debian:bookworm");
    } else if set == Images::TwoPostgres {
        build("tests/swarm/lab/two-postgres", name, "slotinit/postgres:both", "");
    } else if set == Images::WithRelease("postgres") {
        build("images/build", "etcd", "slotinit/etcd", &base);
    }
    run(node::docker(&dir).args(["image", "prune", "--force"])).ok();
    drop(builder);
    let copy = super::new_folder();
    link(&dir, &copy);
    copy
}

/// What an engine's client in the conformance suite lists after `# packages:`.
fn client_packages(name: &str) -> String {
    let script = fs::read_to_string(project().join("tests/swarm/conformance/clients").join(name));
    let script = script.unwrap_or_default();
    script.lines().find_map(|line| line.strip_prefix("# packages: ")).unwrap_or_default().into()
}

/// Some build scripts run again if they see the variables that Cargo gives to tests.
pub fn outside_cargo(command: &mut Command) -> &mut Command {
    let from_cargo =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(name, _)| name).filter(from_cargo).fold(command, Command::env_remove)
}
