//! Makes a Compose file fit for `docker stack deploy`, with each service on the data that it had.

use std::path::Path;

use super::draft::{Draft, Step, word};
use super::file::StackFile;
use super::service::{Mount, Port, SWARM_KEYS};
use super::yaml::{Node, Value, compact, name, plain, quoted};

/// Swarm's limit for a config.
const LARGEST_CONFIG: u64 = 500 << 10;

/// Fills the draft from the file. `project` is the name with which Compose began its volumes' names.
pub fn convert(file: &StackFile, project: &str, draft: &mut Draft) {
    for section in ["networks", "volumes", "configs", "secrets"] {
        for (key, entry) in file.root[section].entries() {
            let mut entry = entry.clone();
            if let Some(path) = entry["file"].text() {
                entry["file"] = quoted(file.full_path(path));
            }
            if entry["driver"].text() == Some("bridge") {
                entry["driver"] = plain("overlay");
            }
            // With its full name, a volume stays the same whatever the stack is called.
            if section == "volumes" && !entry.has("name") && !entry.has("external") {
                entry["name"] = name(&format!("{project}_{key}"));
            }
            draft.root[section][key] = entry;
        }
    }
    let mut configs = Vec::new();
    let mut pinned = Vec::new();
    for (key, service) in file.root["services"].entries() {
        let mut service = service.clone();
        keep_swarm_keys(key, &mut service, draft);
        keep_public_ports(key, &mut service, draft);
        for item in service.remove("env_file").items() {
            let path = item.text().or(item["path"].text()).unwrap_or_default();
            service["env_file"].push(quoted(file.full_path(path)));
        }
        if convert_mounts(file, key, &mut service, draft, &mut configs) && *key != draft.service {
            service["deploy"]["placement"]["constraints"]
                .push(plain(format!("node.labels.{}_home == true", draft.stack())));
            pinned.push(key.as_str());
        }
        if *key != draft.service && !service.has("image") {
            service["image"] = quoted(format!(
                "${{IMAGE_OF_{}:?name its image}}",
                key.to_uppercase().replace(['-', '.'], "_")
            ));
            draft.changes.push(format!(
                "Swarm builds nothing, so push the image of {key} and put its name in"
            ));
        }
        draft.root["services"][key] = service;
    }
    if !configs.is_empty() {
        draft
            .before
            .push(Step::new("Hand your files to Swarm, which brings them to each node.", configs));
    }
    if !pinned.is_empty() {
        let text = format!(
            "Label the node that runs the project now, since it has the files of {}.",
            pinned.join(", ")
        );
        let label = format!("docker node update --label-add {}_home=true NODE", draft.stack());
        draft.before.push(Step::new(text, vec![label]));
    }
    if has_variable(&draft.root) && file.folder.join(".env").exists() {
        let text = "Docker reads no .env file for a stack. Load it into the shell that deploys, or give Portainer its values.";
        let load = format!("set -a; . {}; set +a", word(&file.full_path(".env")));
        draft.before.push(Step::new(text, vec![load]));
    }
}

fn keep_swarm_keys(key: &str, service: &mut Node, draft: &mut Draft) {
    let (kept, dropped) = std::mem::take(service.entries_mut())
        .into_iter()
        .partition(|(name, _)| SWARM_KEYS.contains(&&**name));
    *service.entries_mut() = kept;
    let dropped: Vec<(String, Node)> = dropped;
    let names: Vec<String> = dropped.into_iter().map(|(name, _)| name).collect();
    if !names.is_empty() {
        draft
            .changes
            .push(format!("{key} has lost {}, which Swarm does not use", names.join(", ")));
    }
}

/// Swarm would publish on every address a port that Compose binds to one.
fn keep_public_ports(key: &str, service: &mut Node, draft: &mut Draft) {
    for item in service.remove("ports").items() {
        match Port::read(item) {
            Port { address: Some(address), target, .. }
                if !["0.0.0.0", "[::]", "::"].contains(&&*address) =>
            {
                draft.changes.push(format!(
                    "Port {target} of {key} is not published, since Swarm cannot keep it to the address {address}"
                ));
            }
            _ => service["ports"].push(item.clone()),
        }
    }
}

/// Turns small files into configs. Returns whether the service still needs anything of its node.
fn convert_mounts(
    file: &StackFile,
    key: &str,
    service: &mut Node,
    draft: &mut Draft,
    commands: &mut Vec<String>,
) -> bool {
    let mut needs_node = false;
    for item in service.remove("volumes").items() {
        let mount = Mount::read(item);
        let Some(path) = mount.host_path().map(|path| file.full_path(path)) else {
            needs_node |= mount.source.is_some();
            service["volumes"].push(item.clone());
            continue;
        };
        let is_engine = key == draft.service;
        if let Some(files) = config_files(&path, &mount, is_engine) {
            for (path, target) in files {
                let short = format!(
                    "{key}_{}_{}",
                    commands.len() + 1,
                    crate::storage::files::name_of(target.as_ref())
                );
                let short = short.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                let own = format!("{}_{short}", draft.stack());
                draft.root["configs"][&short] = compact(&[("external", "true"), ("name", &own)]);
                let mut entry = compact(&[("source", &short)]);
                entry["target"] = name(&target);
                service["configs"].push(entry);
                commands.push(format!("docker config create {own} {}", word(&path)));
            }
            continue;
        }
        if is_engine && !path.starts_with("/etc/") {
            draft.before.push(Step::new(
                format!("Make sure that each member's node has {path}, for {}.", mount.target),
                Vec::new(),
            ));
        }
        needs_node = true;
        service["volumes"].push(quoted(format!(
            "{path}:{}{}",
            mount.target,
            if mount.is_read_only { ":ro" } else { "" }
        )));
    }
    needs_node
}

/// Each file's path and its target, if configs can stand for the mount. Nothing can write to a
/// config, so only the engine's settings and what is mounted read-only become one.
fn config_files(path: &str, mount: &Mount, is_engine: bool) -> Option<Vec<(String, String)>> {
    let fits = |path: &Path| {
        path.metadata().is_ok_and(|it| it.is_file() && (1..=LARGEST_CONFIG).contains(&it.len()))
    };
    let is_settings = is_engine && mount.target.contains("/etc/");
    // A file of the host's own, such as its time zone, is on each node already.
    if (path == mount.target && path.starts_with("/etc/")) || !(is_settings || mount.is_read_only) {
        return None;
    }
    if fits(path.as_ref()) {
        return Some(vec![(path.into(), mount.target.clone())]);
    }
    let files = crate::storage::files::list(path.as_ref())
        .ok()
        .filter(|files| is_settings && !files.is_empty())?;
    let with_target = |file: &Path| {
        let target = Path::new(&mount.target).join(file.file_name()?);
        fits(file).then(|| (file.display().to_string(), target.display().to_string()))
    };
    files.iter().map(|file| with_target(file)).collect()
}

fn has_variable(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().any(has_variable),
        Value::Map(entries) => entries.iter().any(|(_, node)| has_variable(node)),
        _ => node.text().is_some_and(|text| text.replace("$$", "").contains('$')),
    }
}
