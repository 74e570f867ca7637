//! The parts of a service, each of which Compose takes in a short form and in a long one.

use super::file::{self, StackFile, expand};
use super::yaml::{Node, Value, compact, plain, quoted};

/// The keys that Swarm gives effect to, in the order in which `new` writes them.
pub const SWARM_KEYS: [&str; 30] = [
    "image",
    "entrypoint",
    "command",
    "hostname",
    "user",
    "working_dir",
    "environment",
    "env_file",
    "configs",
    "secrets",
    "volumes",
    "networks",
    "ports",
    "dns",
    "dns_search",
    "extra_hosts",
    "healthcheck",
    "init",
    "read_only",
    "cap_add",
    "cap_drop",
    "sysctls",
    "ulimits",
    "labels",
    "logging",
    "tty",
    "stdin_open",
    "stop_signal",
    "stop_grace_period",
    "deploy",
];

pub struct Variable {
    pub name: String,
    /// `None` if it comes from the shell that deploys.
    pub value: Option<String>,
    pub line: usize,
}

pub struct Mount {
    /// A volume's name or a host's path. An anonymous volume and a tmpfs have none.
    pub source: Option<String>,
    pub target: String,
    pub is_read_only: bool,
}

pub struct Port {
    /// The host's address, to which Compose binds it.
    pub address: Option<String>,
    pub published: Option<String>,
    pub target: String,
    pub is_udp: bool,
    pub is_in_host_mode: bool,
}

/// The entries of `environment`, as they are written.
pub fn environment(service: &Node) -> Vec<(String, Node)> {
    let listed = service["environment"].items().iter().filter_map(|item| {
        let (mut node, text) = (item.clone(), item.text()?);
        let (name, value) = text.split_once('=').unzip();
        node.value = value.map_or(Value::Null, |value| Value::Quoted(value.into()));
        Some((name.unwrap_or(text).into(), node))
    });
    listed.chain(service["environment"].entries().iter().cloned()).collect()
}

/// All of the service's variables, a later one winning. `None` if an `env_file` cannot be read.
pub fn variables(file: &StackFile, service: &Node) -> Option<Vec<Variable>> {
    let mut all = Vec::new();
    for item in service["env_file"].items() {
        let path = file.folder.join(expand(item.text().or(item["path"].text())?)?);
        if item["required"].text() == Some("false") && !path.exists() {
            continue;
        }
        let text = file::read_text(&path).ok()?;
        all.extend(file::assignments(&text).map(|(name, value)| Variable {
            name: name.into(),
            value: Some(value.into()),
            line: item.line,
        }));
    }
    all.extend(environment(service).into_iter().map(|(name, node)| Variable {
        name,
        value: node.text().and_then(expand),
        line: node.line,
    }));
    Some(all)
}

pub fn value_of<'a>(variables: &'a [Variable], name: &str) -> Option<&'a str> {
    let value = variables.iter().rfind(|it| it.name == name)?.value.as_deref()?;
    Some(crate::config::table::tidy(value)).filter(|value| !value.is_empty())
}

/// The image's name without its registry, its owner, its tag and its digest.
pub fn bare_name(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit('/').next().unwrap_or(image).split(':').next().unwrap_or(image)
}

/// The words of a command, in either form. A variable's braces may have spaces in them.
pub fn words(command: &Node) -> Vec<String> {
    let Some(line) = command.text() else {
        return command.items().iter().filter_map(|word| word.text().map(Into::into)).collect();
    };
    let mut parts = line.split("${");
    let mut kept_whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inside, rest) = part.split_at(part.find('}').unwrap_or(0));
        kept_whole += &format!("${{{}{rest}", inside.replace(' ', "\0"));
    }
    shlex::split(&kept_whole)
        .unwrap_or_default()
        .iter()
        .map(|word| word.replace('\0', " "))
        .collect()
}

/// The name of the secret or the config that an entry of the service stands for.
pub fn source(entry: &Node) -> Option<&str> {
    entry.text().or(entry["source"].text())
}

impl Mount {
    pub fn read(node: &Node) -> Self {
        let Some(text) = node.text() else {
            return Self {
                source: node["source"].text().map(Into::into),
                target: node["target"].text().unwrap_or_default().into(),
                is_read_only: node["read_only"].text() == Some("true"),
            };
        };
        match parts(text)[..] {
            [source, target, ref options @ ..] => Self {
                source: Some(source.into()),
                target: target.into(),
                is_read_only: options.iter().flat_map(|it| it.split(',')).any(|it| it == "ro"),
            },
            _ => Self { source: None, target: text.into(), is_read_only: false },
        }
    }

    /// The path on the host, unless it is a volume.
    pub fn host_path(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| source.starts_with(['/', '.', '~', '$']))
    }
}

impl Port {
    pub fn read(node: &Node) -> Self {
        let owned = |text: Option<&str>| text.map(str::to_owned);
        let Some(text) = node.text() else {
            return Self {
                address: owned(node["host_ip"].text()),
                published: owned(node["published"].text()),
                target: node["target"].text().unwrap_or_default().into(),
                is_udp: node["protocol"].text() == Some("udp"),
                is_in_host_mode: node["mode"].text() == Some("host"),
            };
        };
        let mut parts =
            parts(text.trim_end_matches("/tcp").trim_end_matches("/udp")).into_iter().rev();
        Self {
            target: parts.next().unwrap_or_default().into(),
            published: owned(parts.next().filter(|port| !port.is_empty())),
            address: owned(parts.next()),
            is_udp: text.ends_with("/udp"),
            is_in_host_mode: false,
        }
    }

    /// Only the long form can name the host mode, and only the short one a range.
    pub fn write(&self) -> Node {
        let protocol = if self.is_udp { "udp" } else { "tcp" };
        if !self.is_in_host_mode {
            let published =
                self.published.as_ref().map_or(String::new(), |port| format!("{port}:"));
            return quoted(format!("{published}{}/{protocol}", self.target));
        }
        let number = |port: &str| port.parse::<u16>().map_or(quoted(port), plain);
        let mut node = compact(&[]);
        self.published.iter().for_each(|port| node["published"] = number(port));
        (node["target"], node["protocol"], node["mode"]) =
            (number(&self.target), plain(protocol), plain("host"));
        node
    }
}

/// Splits at each colon that is neither in a variable's braces nor in an IPv6 address's brackets.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_free_colon = |c: char| {
        depth += i32::from("{[".contains(c)) - i32::from("}]".contains(c));
        c == ':' && depth == 0
    };
    text.split(is_free_colon).collect()
}
