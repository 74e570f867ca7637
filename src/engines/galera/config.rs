//! The user's config files, read into one text whose lines remember where they came from.
//!
//! MariaDB passes over a whole included file that has a byte order mark, is writable by all or cannot
//! be read, and starts without its settings. Here each file takes effect, or is refused.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::options::plain_name;
use crate::error::EngineError;

/// Debian's own file binds the server to loopback, where no other container could reach it.
const STOCK_CONFIG: &str = "/etc/mysql/mariadb.conf.d/50-server.cnf";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Default)]
pub(super) struct Config(Vec<Line>);

struct Line {
    /// The file and the line's number.
    place: String,
    /// The header of its section.
    group: Vec<u8>,
    /// Values stay bytes, as they do for the server.
    text: Vec<u8>,
}

impl Line {
    fn is_for_server(&self) -> bool {
        let group = String::from_utf8_lossy(&self.group[1..]).to_ascii_lowercase();
        ["mysqld]", "mysqld-", "server", "galera", "client-server"]
            .into_iter()
            .chain(["mariadb]", "mariadbd", "mariadb-1"])
            .any(|start| group.trim_start().starts_with(start))
    }
}

/// Which files the server would read, by the options that come first on its command line.
pub(super) enum Sources {
    /// The usual ones, and perhaps one more before that in the user's home.
    Usual {
        extra: Option<PathBuf>,
    },
    Only(PathBuf),
    None,
}

impl Sources {
    pub fn parse(argument: &str) -> Option<Self> {
        if let Some(path) = argument.strip_prefix("--defaults-file=") {
            Some(Self::Only(path.into()))
        } else if let Some(path) = argument.strip_prefix("--defaults-extra-file=") {
            Some(Self::Usual { extra: Some(path.into()) })
        } else if argument == "--no-defaults" {
            Some(Self::None)
        } else {
            None
        }
    }
}

impl Config {
    pub fn read(sources: Sources, home: &Path) -> Result<Self, EngineError> {
        let mut config = Self::default();
        match sources {
            Sources::None => {}
            Sources::Only(path) => config.include(&path, &[])?,
            Sources::Usual { extra } => {
                let base = std::env::var_os("MARIADB_HOME").or(std::env::var_os("MYSQL_HOME"));
                let folders = ["/etc".into(), "/etc/mysql".into()].into_iter().chain(base);
                for folder in folders {
                    config.include_if_there(&Path::new(&folder).join("my.cnf"), &[])?;
                }
                if let Some(path) = extra {
                    config.include(&path, &[])?;
                }
                config.include_if_there(&home.join(".my.cnf"), &[])?;
            }
        }
        Ok(config)
    }

    /// One file that means the same as all of them.
    pub fn text(&self) -> Vec<u8> {
        let lines = self.0.iter().map(|line| [&line.group[..], b"\n", &line.text, b"\n"].concat());
        lines.flatten().collect()
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|line| name_in(&line.text) != name);
    }

    /// The last line that gives the server this option, by its plain name.
    pub fn place_of(&self, name: &str) -> Option<&str> {
        let gives = |line: &&Line| line.is_for_server() && name_in(&line.text) == name;
        self.0.iter().rfind(gives).map(|line| line.place.as_str())
    }

    /// Each option that holds, as an argument and with its place. A `#` always ends a value here.
    pub fn server_options(&self) -> impl Iterator<Item = (&str, String)> {
        let holds = |line: &&Line| self.place_of(&name_in(&line.text)) == Some(&line.place);
        self.0.iter().filter(holds).map(|line| {
            let text = String::from_utf8_lossy(&line.text).replace(['"', '\''], "");
            (line.place.as_str(), format!("--{}", text.split('#').next().unwrap_or_default()))
        })
    }

    fn include_if_there(&mut self, path: &Path, parents: &[PathBuf]) -> Result<(), EngineError> {
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            // The home of an account that nobody logs in to.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && parents.is_empty() => {
                Ok(())
            }
            _ => self.include(path, parents),
        }
    }

    /// `parents` are the files that lead to this one. A whole old `my.cnf` in `conf.d` includes itself.
    fn include(&mut self, path: &Path, parents: &[PathBuf]) -> Result<(), EngineError> {
        let file = path.display();
        let unreadable =
            |error| EngineError::Config(format!("cannot read the config file {file}: {error}"));
        let real = path.canonicalize().map_err(unreadable)?;
        if parents.contains(&real) {
            return Ok(());
        }
        let parents = [parents, &[real]].concat();
        let bytes = fs::read(path).map_err(unreadable)?;
        if bytes.contains(&0) {
            return Err(EngineError::Config(format!(
                "{file} is not plain text, and may be UTF-16. Save it as UTF-8"
            )));
        }
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let mut group = None;
        for (index, text) in bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).enumerate()
        {
            let place = format!("{file}, line {}", index + 1);
            match text.first() {
                Some(b'#' | b';') if text.contains(&b'\r') => return Err(old_line_ends(&place)),
                None | Some(b'#' | b';') => {}
                _ if text.contains(&b'\r') => return Err(old_line_ends(&place)),
                Some(b'!') => self.follow(&String::from_utf8_lossy(text), &parents, &place)?,
                Some(b'[') if text.contains(&b']') => group = Some(text.to_vec()),
                Some(b'[') => {
                    return Err(EngineError::Config(format!(
                        "{place}: the section's name lacks its `]`"
                    )));
                }
                _ if path == Path::new(STOCK_CONFIG) && is_stock_binding(text) => {}
                _ => {
                    let group = group.clone().ok_or_else(|| {
                        EngineError::Config(format!(
                            "{place}: this option is in no section. Put `[mariadbd]` above it"
                        ))
                    })?;
                    self.0.push(Line { place, group, text: text.to_vec() });
                }
            }
        }
        Ok(())
    }

    fn follow(
        &mut self,
        directive: &str,
        parents: &[PathBuf],
        place: &str,
    ) -> Result<(), EngineError> {
        let (word, path) = directive.split_once(char::is_whitespace).unwrap_or((directive, ""));
        let path = Path::new(path.trim());
        match word {
            "!include" => self.include_if_there(path, parents),
            "!includedir" if matches!(path.try_exists(), Ok(false)) => Ok(()),
            "!includedir" => {
                let entries = fs::read_dir(path).and_then(|entries| {
                    entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>()
                });
                let mut files = entries.map_err(|error| {
                    EngineError::Config(format!("{place}: cannot read {}: {error}", path.display()))
                })?;
                files.retain(|file| file.extension().is_some_and(|end| end == "cnf"));
                files.sort();
                files.iter().try_for_each(|file| self.include_if_there(file, parents))
            }
            _ => Err(EngineError::Config(format!(
                "{place}: only !include and !includedir can begin with `!`"
            ))),
        }
    }
}

fn old_line_ends(place: &str) -> EngineError {
    EngineError::Config(format!(
        "{place}: its lines end in a bare carriage return. Save it with Unix line ends"
    ))
}

fn name_in(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    plain_name(text.split(['=', '#']).next().unwrap_or_default()).0
}

fn is_stock_binding(text: &[u8]) -> bool {
    name_in(text) == "bind-address" && text.ends_with(b"127.0.0.1")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The main file includes a folder, in which one file has these bytes.
    fn read(bytes: &[u8]) -> Result<Config, EngineError> {
        let dir = tempfile::tempdir().unwrap();
        let (main, folder) = (dir.path().join("my.cnf"), dir.path().join("conf.d"));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("own.cnf"), bytes).unwrap();
        fs::write(folder.join("own.cnf.bak"), "nonsense").unwrap();
        fs::write(&main, format!("[server]\n!includedir {}\nport=1\n", folder.display())).unwrap();
        Config::read(Sources::Only(main), dir.path())
    }

    #[test]
    fn a_file_means_the_same_however_an_editor_has_saved_it() {
        let clean = read(b"[mysqld]\nmax_connections = 77\n").unwrap().text();
        assert_eq!(clean, b"[mysqld]\nmax_connections = 77\n[server]\nport=1\n");
        for saved in [
            &b"\xef\xbb\xbf[mysqld]\r\nmax_connections = 77\r\n"[..],
            b"# f\xfcr uns\n\n [mysqld] \n\tmax_connections = 77",
        ] {
            assert_eq!(read(saved).unwrap().text(), clean);
        }
    }

    #[test]
    fn a_file_may_include_its_own_folder_and_one_that_is_not_there() {
        let dir = tempfile::tempdir().unwrap();
        let (file, folder) = (dir.path().join("old.cnf"), dir.path().display());
        let text = format!("[mysqld]\nport=1\n!includedir {folder}\n!includedir {folder}/absent");
        fs::write(&file, text).unwrap();
        let config = Config::read(Sources::Only(file), dir.path());
        assert_eq!(config.unwrap().text(), b"[mysqld]\nport=1\n");
    }

    #[test]
    fn a_file_that_the_server_would_pass_over_is_refused_with_its_place() {
        for (bytes, words) in [
            (&b"\xff\xfe[\0m\0"[..], "own.cnf is not plain text"),
            (b"# mine\nmax_connections=77", "own.cnf, line 2: this option is in no section"),
            (b"[mysqld\nx=1", "own.cnf, line 1: the section's name"),
            (b"# mine\r[mysqld]\rx=1\r", "own.cnf, line 1: its lines end"),
        ] {
            assert!(read(bytes).err().unwrap().to_string().contains(words), "{words}");
        }
    }

    #[test]
    fn an_option_is_traced_to_the_servers_last_line_for_it() {
        let text =
            b"[mysqld]\nbinlog_format=ROW\nloose_binlog_format = MIXED\n[mysqldump]\nbinlog-format";
        let config = read(text).unwrap();
        assert!(config.place_of("binlog-format").unwrap().ends_with("own.cnf, line 3"));
        assert_eq!(config.place_of("datadir"), None);
    }
}
