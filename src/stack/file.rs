//! A stack file or a Compose file on the disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::yaml::Node;
use crate::error::FatalError;

const LARGEST: u64 = 1 << 20;

pub struct StackFile {
    pub root: Node,
    /// Its relative paths begin here.
    pub folder: PathBuf,
}

impl StackFile {
    /// `-` stands for the standard input.
    pub fn read(path: &Path) -> Result<Self, FatalError> {
        let refused = |why: String| FatalError::Refused(format!("{}: {why}", path.display()));
        let is_input = path == Path::new("-");
        let text = read_text(if is_input { "/dev/stdin".as_ref() } else { path });
        let text = text.map_err(|error| refused(error.to_string()))?;
        let root = Node::parse(&text).map_err(|error| refused(error.to_string()))?;
        if root["services"].entries().is_empty() {
            return Err(refused(
                "it has no `services`. Give a stack file or a Compose file".into(),
            ));
        }
        let path =
            std::path::absolute(path).map_err(FatalError::internal("find the working folder"))?;
        let folder = path.parent().unwrap_or(&path);
        Ok(Self { root, folder: folder.canonicalize().unwrap_or(folder.into()) })
    }

    /// A path from the file, as it is valid from any folder. Docker expands `~` itself.
    pub fn full_path(&self, path: &str) -> String {
        if path.starts_with(['/', '~']) {
            return path.into();
        }
        self.folder.join(path).components().collect::<PathBuf>().display().to_string()
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return Err(io::Error::other("it is larger than 1 MiB, which no stack file is"));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| io::Error::other("it is not UTF-8 text. Save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Fills in `${NAME:-default}` and its like from this process's variables, as a deploy from the
/// same shell would. `None` if that needs a variable that is not set here.
pub fn expand(text: &str) -> Option<String> {
    expand_with(text, &[])
}

/// The same, with `saved` for the variables that this process lacks.
pub fn expand_with(text: &str, saved: &[(String, String)]) -> Option<String> {
    let (mut expanded, mut text) = (String::new(), text);
    while let Some((before, rest)) = text.split_once('$') {
        let value;
        (value, text) = first_variable(rest, saved)?;
        expanded.extend([before, &value]);
    }
    Some(expanded + text)
}

/// The value of what follows a `$`, and the rest of the text.
fn first_variable<'a>(rest: &'a str, saved: &[(String, String)]) -> Option<(String, &'a str)> {
    let variable = |name: &str| {
        std::env::var(name).ok().or_else(|| Some(saved.iter().rfind(|it| it.0 == name)?.1.clone()))
    };
    let end_of_name = |text: &str| {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
    };
    Some(if let Some(rest) = rest.strip_prefix('$') {
        ("$".into(), rest)
    } else if let Some(rest) = rest.strip_prefix('{') {
        let (inside, rest) = rest.split_once('}')?;
        let (name, form) = inside.split_at(end_of_name(inside));
        let value = variable(name).filter(|value| !value.is_empty() || !form.starts_with(':'));
        let default = form.trim_start_matches(':').strip_prefix('-').filter(|it| !it.contains('$'));
        (value.or(default.map(Into::into))?, rest)
    } else {
        let (name, rest) = rest.split_at(end_of_name(rest));
        (variable(name)?, rest)
    })
}

/// The names and the raw values in a file of variables.
pub fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.lines().filter_map(|line| line.trim_start().split_once('='));
    pairs.filter(|(name, _)| !name.starts_with('#'))
}
