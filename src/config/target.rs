//! What a probe looks at.

use std::fmt;
use std::path::PathBuf;

use reqwest::Url;

use super::{InvalidValue, PORT, number};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Tcp {
        host: String,
        port: u16,
    },
    Http(Url),
    Unix(PathBuf),
    File(PathBuf),
    Dns {
        name: String,
        count: u16,
    },
    /// Another service of slotinit's. Without a number, every task that DNS lists must serve.
    Ready {
        service: String,
        port: u16,
        members: Option<u16>,
    },
    Command(Vec<String>),
}

impl Target {
    /// Its errors never repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, InvalidValue> {
        let (scheme, rest) = text.split_once(':').ok_or(InvalidValue::NotATarget)?;
        let path = || {
            rest.strip_prefix("//")
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
                .ok_or(InvalidValue::NotATarget)
        };
        match scheme.to_ascii_lowercase().as_str() {
            _ if rest.parse::<u16>().is_ok() => Self::from_url(&format!("tcp://{text}")),
            "exec" => command(rest).map(Self::Command),
            "unix" => Ok(Self::Unix(path()?)),
            "file" => Ok(Self::File(path()?)),
            _ => Self::from_url(text),
        }
    }

    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, InvalidValue> {
        let parse = |(index, text): (usize, &String)| {
            Self::parse(text)
                .map_err(|why| InvalidValue::InTarget { number: index + 1, why: why.into() })
        };
        texts.iter().enumerate().map(parse).collect()
    }

    fn from_url(text: &str) -> Result<Self, InvalidValue> {
        let url = Url::parse(&text.replacen("://:", "://127.0.0.1:", 1));
        let url = url.map_err(InvalidValue::NotAUrl)?;
        let only = |option: &'static str| match &url.query_pairs().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [(name, value)] if name == option => number(value, 999).map(Some),
            _ => Err(InvalidValue::UnknownOption { only: option }),
        };
        match (url.scheme(), host_of(&url), url.port()) {
            ("tcp", Some(host), Some(port)) => Ok(Self::Tcp { host, port }),
            ("http", Some(_), _) => Ok(Self::Http(url)),
            ("dns", Some(name), None) => Ok(Self::Dns { name, count: only("count")?.unwrap_or(1) }),
            ("ready", Some(service), port) => {
                Ok(Self::Ready { service, port: port.unwrap_or(PORT), members: only("members")? })
            }
            ("https", ..) => Err(InvalidValue::NeedsTls),
            _ => Err(InvalidValue::NotATarget),
        }
    }
}

pub fn host_of(url: &Url) -> Option<String> {
    Some(url.host_str()?.trim_matches(['[', ']']).to_owned()).filter(|host| !host.is_empty())
}

/// Splits words as a shell does, and expands nothing.
pub fn command(line: &str) -> Result<Vec<String>, InvalidValue> {
    let words = shlex::split(line).filter(|words| !words.is_empty());
    let words = words.ok_or(InvalidValue::NotACommand)?;
    // It would be logged as a program that was not found, and often holds a password.
    if words[0].contains('=') && !words[0].starts_with(['/', '.']) {
        return Err(InvalidValue::NeedsShell);
    }
    Ok(words)
}

/// The text goes into the log, so it has no password, no query and none of a command's arguments.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::Http(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::File(path) => write!(f, "file://{}", path.display()),
            Self::Dns { name, .. } => write!(f, "dns://{name}"),
            Self::Ready { service, .. } => write!(f, "ready://{service}"),
            Self::Command(argv) => write!(f, "exec:{}", argv[0]),
        }
    }
}
