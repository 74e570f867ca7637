//! Makes a Compose file fit for `docker stack deploy`, with each service on the data that it had.

use std::path::Path;

use super::draft::{Draft, Step, word};
use super::file::{self, StackFile};
use super::project::{Project, as_compose_reads};
use super::service::{self, Mount, Port, SWARM_KEYS};
use super::yaml::{Node, Value, compact, name, plain, quoted};
use crate::storage::files;

/// Swarm's limit for a config.
const LARGEST_CONFIG: u64 = 500 << 10;

/// Fills the draft from the project.
pub fn convert(project: &Project, draft: &mut Draft) {
    let file = &project.file;
    convert_declarations(project, draft);
    for key in &project.dormant {
        draft.changes.push(format!("{key} is left out, since only a profile starts it"));
    }
    let mut pinned = Vec::new();
    for (key, service) in file.root["services"].entries() {
        let mut service = service.clone();
        keep_public_ports(key, &mut service, draft);
        convert_env_files(file, &mut service, draft);
        let needs_node = convert_mounts(file, key, &mut service, draft);
        convert_keys(key, &mut service, draft);
        if *key != draft.service && needs_node {
            let constraint = format!("node.labels.{}_home == true", draft.stack());
            service["deploy"]["placement"]["constraints"].push(plain(constraint));
            pinned.push(key.as_str());
        }
        if *key != draft.service && !service.has("image") {
            let variable = format!("IMAGE_OF_{}", key.to_uppercase().replace(['-', '.'], "_"));
            service["image"] = quoted(format!("${{{variable}:?name its image}}"));
            draft.changes.push(format!(
                "Swarm builds nothing, so build the image of {key}, and set {variable} to its name"
            ));
        }
        draft.root["services"][key] = service;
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
        let text = "Docker reads no .env file for a stack. Load it into the shell of each deploy, or give Portainer its values.";
        let load = format!("set -a; . {}; set +a", word(&file.full_path(".env")));
        draft.before.push(Step::new(text, vec![load]));
    }
}

fn convert_declarations(project: &Project, draft: &mut Draft) {
    for section in ["networks", "volumes", "configs", "secrets"] {
        for (key, entry) in project.file.root[section].entries() {
            let mut entry = entry.clone();
            let is_external =
                !entry["external"].is_null() && entry["external"].text() != Some("false");
            if let Some(path) = entry["file"].text() {
                entry["file"] = quoted(project.file.full_path(path));
            }
            // With its full name, a volume stays the same whatever the stack is called.
            if section == "volumes" && !entry.has("name") && !is_external {
                entry["name"] = name(&format!("{}_{key}", project.name));
            }
            if section == "networks" && is_external {
                draft.changes.push(format!("The network {key} must be an overlay network"));
            } else if section == "networks" && (entry.has("driver") || entry.has("ipam")) {
                entry
                    .entries_mut()
                    .retain(|(key, _)| ["name", "internal", "labels"].contains(&&**key));
                draft.changes.push(format!(
                    "The network {key} is an overlay network, with addresses of Swarm's choice"
                ));
            }
            draft.root[section][key] = entry;
        }
    }
}

/// Gives Swarm's form to what has one, and drops the rest.
fn convert_keys(key: &str, service: &mut Node, draft: &mut Draft) {
    // Compose takes an empty entrypoint for none, and Swarm for the image's own.
    let entrypoint = &service["entrypoint"];
    if !entrypoint.is_null() && entrypoint.items().iter().all(|word| word.text() == Some("")) {
        service["entrypoint"] = service.remove("command");
    }
    // Swarm would otherwise run a job that has ended again and again.
    match service.remove("restart").text().and_then(|policy| policy.split(':').next()) {
        Some("no" | "false") => {
            service["deploy"]["restart_policy"] = compact(&[("condition", "none")])
        }
        Some("on-failure") => {
            service["deploy"]["restart_policy"] = compact(&[("condition", "on-failure")])
        }
        _ => {}
    }
    for path in service.remove("tmpfs").items().iter().filter_map(|it| it.text()?.split(':').next())
    {
        let mut mount = compact(&[("type", "tmpfs")]);
        mount["target"] = name(path);
        service["volumes"].push(mount);
    }
    convert_networks(service);
    let labels = service["labels"].items().iter().filter_map(Node::text);
    if labels
        .chain(service["labels"].entries().iter().map(|(key, _)| &**key))
        .any(|it| it.starts_with("traefik."))
    {
        draft.changes.push(format!("A Traefik that watches the Swarm reads only `deploy.labels`, so move the labels of {key} there"));
    }
    let dropped = service.entries_mut().extract_if(.., |(name, _)| !SWARM_KEYS.contains(&&**name));
    let dropped: Vec<String> = dropped.map(|(name, _)| name).collect();
    if !dropped.is_empty() {
        draft
            .changes
            .push(format!("{key} has lost {}, which a stack cannot have", dropped.join(", ")));
    }
}

/// Other services may know this one by its container's name, and no task can have a fixed address.
fn convert_networks(service: &mut Node) {
    let alias = service.remove("container_name");
    let old = service.remove("networks");
    let listed =
        old.items().iter().filter_map(Node::text).map(|key| (key.to_owned(), Node::default()));
    let mut networks: Vec<(String, Node)> = listed.chain(old.entries().iter().cloned()).collect();
    if networks.is_empty() && !alias.is_null() {
        networks.push(("default".into(), Node::default()));
    }
    for (key, settings) in networks {
        let network = &mut service["networks"][&key];
        settings["aliases"]
            .items()
            .iter()
            .chain(alias.items())
            .for_each(|it| network["aliases"].push(it.clone()));
    }
}

/// Swarm would publish on every address a port that Compose binds to one.
fn keep_public_ports(key: &str, service: &mut Node, draft: &mut Draft) {
    for port in service.remove("ports").items().iter().map(Port::read) {
        match &port.address {
            Some(address) if !["0.0.0.0", "[::]", "::"].contains(&&**address) => draft.changes.push(format!(
                "Port {} of {key} is not published, since Swarm cannot keep it to the address {address}",
                port.target
            )),
            _ => service["ports"].push(port.write()),
        }
    }
}

fn convert_env_files(file: &StackFile, service: &mut Node, draft: &mut Draft) {
    for item in service.remove("env_file").items() {
        let path = file.full_path(item.text().or(item["path"].text()).unwrap_or_default());
        if item["required"].text() == Some("false") && !Path::new(&path).exists() {
            continue;
        }
        let text = file::read_text(path.as_ref()).unwrap_or_default();
        let differs =
            |(_, value): &(&str, &str)| as_compose_reads(value) != *value || value.contains('$');
        let names: Vec<&str> =
            file::assignments(&text).filter(differs).map(|(name, _)| name).collect();
        let step = format!(
            "Swarm takes each value in {path} as it stands, with any quotes, comment or `$`. Write just the value for {}.",
            names.join(", ")
        );
        if !names.is_empty() && draft.before.iter().all(|known| known.text != step) {
            draft.before.push(Step::new(step, Vec::new()));
        }
        service["env_file"].push(quoted(path));
    }
}

/// Turns the engine's settings into configs. Returns whether the service still needs anything of its node.
fn convert_mounts(file: &StackFile, key: &str, service: &mut Node, draft: &mut Draft) -> bool {
    let (is_engine, mut needs_node, mut commands) = (key == draft.service, false, Vec::new());
    for item in service.remove("volumes").items() {
        let mount = Mount::read(item);
        let path = mount.host_path().map(|path| file.full_path(path));
        let Some(source) = path.clone().or(mount.source.clone()) else {
            if item["type"].text() != Some("tmpfs") {
                let text = format!(
                    "{} of {key} is an anonymous volume, and starts empty in the stack. Copy out what you need of it.",
                    mount.target
                );
                draft.before.push(Step::new(text, Vec::new()));
            }
            service["volumes"].push(item.clone());
            continue;
        };
        // A file of the host's own, such as its time zone, is on each node already.
        let is_on_each_node = source == mount.target && source.starts_with("/etc/");
        if let Some(path) = path.filter(|_| is_engine && !is_on_each_node) {
            if let Some(found) = config_files(&path, &mount) {
                for (path, target) in found {
                    commands.push(add_config(&path, &target, commands.len() + 1, service, draft));
                }
                continue;
            }
            let text =
                format!("Make sure that each member's node has {path}, for {}.", mount.target);
            draft.before.push(Step::new(text, Vec::new()));
        }
        needs_node |= !is_on_each_node;
        let mode = if mount.is_read_only { ":ro" } else { "" };
        service["volumes"].push(quoted(format!("{source}:{}{mode}", mount.target)));
    }
    if !commands.is_empty() {
        draft.before.push(Step::new(
            "Hand the server's config to Swarm, which brings it to each node.",
            commands,
        ));
    }
    needs_node
}

/// Returns the command that makes it.
fn add_config(
    path: &str,
    target: &str,
    number: usize,
    service: &mut Node,
    draft: &mut Draft,
) -> String {
    let short = format!("{}_{number}", files::name_of(target.as_ref()));
    let short = short.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let own = format!("{}_{short}", draft.stack());
    draft.root["configs"][&short] = compact(&[("external", "true")]);
    draft.root["configs"][&short]["name"] = name(&own);
    let mut entry = compact(&[]);
    (entry["source"], entry["target"]) = (name(&short), name(target));
    service["configs"].push(entry);
    draft.config_files.push((path.into(), target.into()));
    format!("docker config create {own} {}", word(path))
}

/// Each file's path and its target, if configs can stand for the mount. Nothing can write to a
/// config, and every user in the task can read one, so a key never becomes one.
fn config_files(path: &str, mount: &Mount) -> Option<Vec<(String, String)>> {
    let fits = |path: &Path| {
        let is_small = path
            .metadata()
            .is_ok_and(|it| it.is_file() && (1..=LARGEST_CONFIG).contains(&it.len()));
        is_small && file::read_text(path).is_ok_and(|text| !text.contains("PRIVATE KEY"))
    };
    if !mount.is_read_only && !mount.target.contains("/etc/") {
        return None;
    }
    if fits(path.as_ref()) {
        return Some(vec![(path.into(), mount.target.clone())]);
    }
    let with_target = |file: &Path| {
        let target = Path::new(&mount.target).join(file.file_name()?);
        fits(file).then(|| (file.display().to_string(), target.display().to_string()))
    };
    let entries = files::list(path.as_ref()).ok().filter(|entries| !entries.is_empty())?;
    entries.iter().map(|file| with_target(file)).collect()
}

/// An entry of `environment` that has no value takes the shell's too.
fn has_variable(node: &Node) -> bool {
    service::environment(node).iter().any(|(_, value)| value.is_null())
        || match &node.value {
            Value::List(items) => items.iter().any(has_variable),
            Value::Map(entries) => entries.iter().any(|(_, node)| has_variable(node)),
            _ => node.text().is_some_and(|text| text.replace("$$", "").contains('$')),
        }
}
