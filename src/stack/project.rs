//! A Compose project as Compose runs it: with its name, and with its `.env` filled in wherever a
//! variable decides where data is kept or who can reach it. Any other variable stays, since it may
//! be a password.

use std::path::Path;

use super::file::{self, StackFile, expand_with};
use super::yaml::{Node, Value};
use crate::error::FatalError;
use crate::storage::files::name_of;

const FLATTEN: &str =
    "Put the project in one file with `docker compose config >whole.yml`, and give that";

pub struct Project {
    pub file: StackFile,
    /// Compose begins the names of the project's volumes with it.
    pub name: String,
    /// The services that only a profile starts. They are not in the file.
    pub dormant: Vec<String>,
}

impl Project {
    pub fn read(path: &Path) -> Result<Self, FatalError> {
        let mut file = StackFile::read(path)?;
        refuse_other_sources(&file, path)?;
        let text = file::read_text(&file.folder.join(".env")).unwrap_or_default();
        let saved = file::assignments(&text).map(|(name, value)| {
            (
                name.trim_start_matches("export ").trim().to_owned(),
                as_compose_reads(value).to_owned(),
            )
        });
        let saved: Vec<(String, String)> = saved.collect();

        let services = file.root["services"].entries_mut();
        let dormant = services
            .extract_if(.., |(_, service)| service.has("profiles"))
            .map(|(key, _)| key)
            .collect();
        for (key, node) in file.root.entries_mut() {
            let placing: &[&str] = match key.as_str() {
                "services" => &["image", "container_name", "env_file", "ports", "volumes"],
                "networks" | "volumes" | "configs" | "secrets" => &["name", "file", "external"],
                "name" => {
                    fill(node, &saved)?;
                    continue;
                }
                _ => continue,
            };
            for (_, entry) in node.entries_mut().iter_mut().filter(|(_, it)| !it.is_null()) {
                let mut parts =
                    entry.entries_mut().iter_mut().filter(|(key, _)| placing.contains(&&**key));
                parts.try_for_each(|(_, part)| fill(part, &saved))?;
            }
        }

        // Compose puts the name in lower case, and keeps no other signs than these two.
        let named = expand_with("$COMPOSE_PROJECT_NAME", &saved)
            .or(file.root["name"].text().map(Into::into));
        let name = named.unwrap_or_else(|| name_of(&file.folder)).to_lowercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c), "");
        Ok(Self { file, name: name.trim_start_matches(['-', '_']).into(), dormant })
    }
}

/// Compose takes quotes and a comment off a value in a file of variables. Swarm does not.
pub fn as_compose_reads(value: &str) -> &str {
    let value = value.trim();
    let in_quotes = ['"', '\'']
        .into_iter()
        .find_map(|quote| Some(value.strip_prefix(quote)?.split_once(quote)?.0));
    in_quotes.unwrap_or_else(|| value.split(" #").next().unwrap_or(value).trim_end())
}

/// Each of these can give a service a mount that the file does not show.
fn refuse_other_sources(file: &StackFile, path: &Path) -> Result<(), FatalError> {
    let refuse = |why: String| Err(FatalError::Refused(why));
    let mut overrides =
        ["override.yml", "override.yaml"].into_iter().map(|end| path.with_extension(end));
    if let Some(other) = overrides.find(|other| other.exists()) {
        return refuse(format!("Compose also reads {}. {FLATTEN}", other.display()));
    }
    if file.root.has("include") {
        return refuse(format!("the file includes others. {FLATTEN}"));
    }
    for (key, service) in file.root["services"].entries() {
        if service.has("extends") {
            return refuse(format!("{key} extends another service. {FLATTEN}"));
        }
        let has_subpath = service["volumes"].items().iter().any(|it| it["volume"].has("subpath"));
        if has_subpath || service.has("volumes_from") {
            return refuse(format!(
                "{key} uses volumes_from or a subpath, which a stack cannot. Mount each volume whole, by its name"
            ));
        }
    }
    Ok(())
}

fn fill(node: &mut Node, saved: &[(String, String)]) -> Result<(), FatalError> {
    match &mut node.value {
        Value::List(items) => items.iter_mut().try_for_each(|item| fill(item, saved))?,
        Value::Map(entries) => entries.iter_mut().try_for_each(|(_, node)| fill(node, saved))?,
        Value::Plain(text) | Value::Quoted(text) if text.contains('$') => {
            let filled = expand_with(text, saved).filter(|filled| !filled.contains('$'));
            node.value = Value::Quoted(filled.ok_or_else(|| {
                FatalError::Refused(format!(
                    "line {}: the value of {text} is not known. Set its variable in this shell",
                    node.line
                ))
            })?);
        }
        _ => {}
    }
    Ok(())
}
