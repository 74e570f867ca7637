//! The user's command line and config file, as mongod itself has understood them.
//!
//! `mongod --outputConfig` prints both as one document, under one name for each setting. The server
//! then runs on a file that slotinit writes from that.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::options::{self, Verdict};
use crate::config::secret;
use crate::engines::Context;
use crate::error::FatalError;

const PARAMETER: &str = "setParameter.";
const QUIESCE: &str = "setParameter.shutdownTimeoutMillisForSignaledShutdown";
const SOCKET: &str = "net.unixDomainSocket.";

/// It has no `Debug`, as a value may be a password.
struct Setting {
    /// With dots, as in `net.port`.
    name: String,
    /// In YAML.
    value: String,
    /// It names a file, which goes into the seat's data folder.
    is_moved: bool,
}

pub(super) struct Config {
    pub set_name: String,
    settings: Vec<Setting>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Member,
    /// On loopback, for slotinit and the init scripts.
    Alone,
}

impl Config {
    pub async fn read(context: &Context) -> Result<Self, FatalError> {
        let args = &context.argv[1..];
        let refuse = |name: &str, why: &str| FatalError::Settings(refusal(args, name, why));
        let mut ask = context.program();
        ask.args(args).arg("--outputConfig");
        let (exit, output) = context.supervisor.capture(ask, &context.spawn(None)).await?;
        if !exit.success() {
            return Err(FatalError::Settings(complaint(args, &output)));
        }
        let mut config = Self { set_name: "rs0".into(), settings: Vec::new() };
        for mut setting in parse(&output) {
            let text = setting.text();
            match options::judge(&setting.name, &text, &context.volume) {
                Verdict::Keep => {}
                Verdict::Move => setting.is_moved = true,
                Verdict::Implied => continue,
                Verdict::SetName(name) => {
                    config.set_name = name;
                    continue;
                }
                Verdict::Refuse(why) => return Err(refuse(&setting.name, why)),
                Verdict::Needs(access) => {
                    let mut test = Command::new("test");
                    test.args(access.test(text.as_ref()));
                    if !context.supervisor.capture(test, &context.spawn(None)).await?.0.success() {
                        return Err(refuse(&setting.name, &access.lack(&text)));
                    }
                }
            }
            config.settings.push(setting);
        }
        // It would wait 15 s for its clients, although the role has moved by then.
        config.default(QUIESCE, QUIESCE, "1000");
        // Tasks may share /tmp, and no image's tool needs the socket.
        config.default(SOCKET, &format!("{SOCKET}enabled"), "false");
        Ok(config)
    }

    fn default(&mut self, unless: &str, name: &str, value: &str) {
        if !self.settings.iter().any(|setting| setting.name.starts_with(unless)) {
            self.settings.push(Setting { name: name.into(), value: value.into(), is_moved: false });
        }
    }

    /// Whether the server must reach hosts other than the members.
    pub fn needs_dns(&self) -> bool {
        self.settings.iter().any(|setting| options::leads_to_other_hosts(&setting.name))
    }

    /// Whether the user's settings say how to do TLS, or to do without it.
    pub fn has_own_tls(&self) -> bool {
        let is_of_tls = |name: &str| name.starts_with("net.tls.") || name.starts_with("net.ssl.");
        self.settings.iter().any(|setting| is_of_tls(&setting.name))
    }

    /// The few options that have no name in a file.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        let flags = self.settings.iter().filter(|it| !it.name.contains('.') && it.value == "true");
        flags.map(|setting| format!("--{}", setting.name))
    }

    pub fn file(&self, server: Server, data: &Path) -> String {
        let mut file = String::new();
        let mut parameters = String::from("setParameter:\n");
        for setting in &self.settings {
            let name = setting.name.as_str();
            if server == Server::Alone && options::is_only_for_a_member(name) {
                continue;
            }
            let value = match Path::new(&setting.text()).file_name() {
                Some(last) if setting.is_moved => {
                    serde_json::Value::from(data.join(last).to_string_lossy()).to_string()
                }
                _ => setting.value.clone(),
            };
            let _ = match name.strip_prefix(PARAMETER) {
                Some(parameter) => writeln!(parameters, "  {parameter}: {value}"),
                None if name.contains('.') => writeln!(file, "{name}: {value}"),
                None => Ok(()),
            };
        }
        file + &parameters
    }
}

impl Setting {
    fn text(&self) -> String {
        serde_json::from_slice(self.value.as_bytes()).unwrap_or_else(|_| self.value.clone())
    }
}

/// mongod prints one value on each line, two spaces deeper for each level, among lines of its log.
fn parse(output: &str) -> Vec<Setting> {
    let mut settings: Vec<Setting> = Vec::new();
    let mut path: Vec<&str> = Vec::new();
    for line in output.lines().filter(|line| !line.starts_with('{')) {
        let content = line.trim_start();
        if let Some(item) = content.strip_prefix("- ") {
            let name = path.join(".");
            let list = settings.pop_if(|last| last.name == name).map(|last| last.value);
            let indent = " ".repeat(line.len() - content.len());
            let value = format!("{}\n{indent}- {item}", list.unwrap_or_default());
            settings.push(Setting { name, value, is_moved: false });
            continue;
        }
        let Some((key, value)) = content.split_once(':') else { continue };
        path.truncate((line.len() - content.len()) / 2);
        path.push(key);
        if !value.is_empty() {
            let name = path.join(".");
            let value = value.trim_start().into();
            settings.push(Setting { name, value, is_moved: false });
        }
    }
    // mongod takes a path for its log only together with these two.
    if settings.iter().any(|it| it.name == "systemLog.path" && options::is_output(&it.text())) {
        settings.retain(|it| !options::LOG_FILE.contains(&it.name.as_str()));
    }
    settings
}

fn config_file(args: &[OsString]) -> Option<PathBuf> {
    let mut args = args.iter().filter_map(|arg| arg.to_str());
    while let Some(arg) = args.next() {
        if matches!(arg, "--config" | "-f") {
            return args.next().map(Into::into);
        }
        if let Some(path) = arg.strip_prefix("--config=") {
            return Some(path.into());
        }
    }
    None
}

/// The file and line of a setting, if the config file has it. mongod does not say.
fn place(args: &[OsString], name: &str) -> Option<String> {
    let path = config_file(args)?;
    let line = line_of(&secret::read_text(&path).ok()?, name)?;
    Some(format!("{}, line {line}", path.display()))
}

fn line_of(file: &str, name: &str) -> Option<usize> {
    let plain = |key: &str| key.to_lowercase().replace('_', "");
    let lines: Vec<Vec<String>> = file
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default())
        .map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_').map(plain).collect())
        .collect();
    let find = |from: usize, key: &str| {
        (from..lines.len()).find(|line| lines[*line].contains(&plain(key)))
    };
    // In YAML each level follows the one above it. The older format has only the last.
    let nested = name.split('.').try_fold(0, find);
    nested.or_else(|| find(0, options::old_name(name))).map(|line| line + 1)
}

fn refusal(args: &[OsString], name: &str, why: &str) -> String {
    match place(args, name) {
        Some(place) => format!("{place}: remove {name}: {why}"),
        None => format!("remove the engine's option for {name}: {why}"),
    }
}

/// The first thing that mongod says which is no mere remark of its log.
pub(super) fn first_message(output: &str) -> String {
    let message = |line: &str| match serde_json::from_slice::<serde_json::Value>(line.as_bytes()) {
        Ok(entry) if entry["s"] == "F" || entry["s"] == "E" => {
            let text = entry["attr"]["error"]["errmsg"].as_str().or(entry["msg"].as_str());
            text.map(str::to_owned)
        }
        Ok(_) => None,
        Err(_) => Some(line.to_owned()),
    };
    output.lines().find_map(message).unwrap_or_default()
}

/// What mongod has against its options, with the place where that can be found.
fn complaint(args: &[OsString], output: &str) -> String {
    let message = first_message(output);
    let mut names = message.split([' ', '\'', '"']).filter(|word| word.contains('.'));
    let last_word = message.trim_end_matches('\'').rsplit([' ', '\'']).next();
    let mut place = names.find_map(|name| place(args, name.trim_end_matches([':', ','])));
    let is_unknown = message.to_lowercase().contains("unrecogni") || message.contains("Unknown");
    if place.is_none() && is_unknown {
        place = last_word.and_then(|name| self::place(args, name));
    }
    match place.or(config_file(args).map(|path| path.display().to_string())) {
        Some(place) => format!("{place}: mongod refuses its options: {message}"),
        None => format!("mongod refuses its options: {message}. Mend the command"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\
{\"s\":\"W\",\"msg\":\"a line of the log\"}
cpu: true
net:
  tls:
    certificateKeyFilePassword: \"se: cret\"
security:
  clusterIpSourceAllowlist:
    - 10.0.0.0/8
    - 11.0.0.0/8
setParameter:
  cursorTimeoutMillis: 5
systemLog:
  destination: file
  path: /data/db/logs/server.log
";

    #[test]
    fn each_setting_keeps_its_value_and_a_lone_server_gets_none_for_the_network() {
        let mut config = Config { set_name: String::new(), settings: parse(OUTPUT) };
        config.settings.last_mut().unwrap().is_moved = true;
        assert!(config.needs_dns(), "TLS asks whether a certificate is revoked");
        assert_eq!(config.flags().collect::<Vec<_>>(), ["--cpu"]);
        assert_eq!(
            config.file(Server::Member, "/seat".as_ref()),
            "net.tls.certificateKeyFilePassword: \"se: cret\"\n\
             security.clusterIpSourceAllowlist: \n    - 10.0.0.0/8\n    - 11.0.0.0/8\n\
             systemLog.destination: file\nsystemLog.path: \"/seat/server.log\"\n\
             setParameter:\n  cursorTimeoutMillis: 5\n"
        );
        let alone = config.file(Server::Alone, "/seat".as_ref());
        assert_eq!(alone, "setParameter:\n  cursorTimeoutMillis: 5\n");
    }

    #[test]
    fn a_setting_is_found_in_either_format() {
        let yaml = "# port: 1\nauditLog:\n  path: a\nsystemLog:\n  path: b\nnet: {port: 1}\n";
        assert_eq!(
            (line_of(yaml, "systemLog.path"), line_of(yaml, "net.port")),
            (Some(5), Some(6))
        );
        let old = "dbpath=/x\r\nbind_ip = 127.0.0.1\r\nlogpath=/y\r\n";
        assert_eq!(
            (line_of(old, "net.bindIp"), line_of(old, "systemLog.path")),
            (Some(2), Some(3))
        );
        assert_eq!(line_of(old, "net.port"), None);
    }
}
