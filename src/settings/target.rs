//! What a probe looks at.

use std::fmt;

use reqwest::Url;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Tcp { host: String, port: u16 },
    Http(Url),
    Command(Vec<String>),
}

impl Target {
    /// Its errors never repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        const FORMS: &str = "use tcp://HOST:PORT, http://HOST:PORT/PATH or exec:COMMAND";
        if let Some((_, line)) =
            text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("exec"))
        {
            return command(line).map(Self::Command);
        }
        let url = Url::parse(&text.replacen("://:", "://127.0.0.1:", 1));
        let url = url.map_err(|error| format!("{error}: {FORMS}"))?;
        match (url.scheme(), host_of(&url), url.port()) {
            ("tcp", Some(host), Some(port)) => Ok(Self::Tcp { host, port }),
            ("http", Some(_), _) => Ok(Self::Http(url)),
            ("https", ..) => {
                Err("slotinit has no TLS client. Use tcp://HOST:443, or exec:curl".into())
            }
            _ => Err(FORMS.into()),
        }
    }
}

pub fn host_of(url: &Url) -> Option<String> {
    Some(url.host_str()?.trim_matches(['[', ']']).to_owned()).filter(|host| !host.is_empty())
}

/// Splits words as a shell does, and expands nothing.
pub fn command(line: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(line).filter(|words| !words.is_empty());
    words.ok_or_else(|| "give a command, with each of its quotes closed".into())
}

/// Without a password, a query or a command's arguments.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::Http(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::Command(argv) => write!(f, "exec:{}", argv[0]),
        }
    }
}
