//! The user's settings, read as the server reads them: a config file with those that it includes,
//! and then the options.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::EngineError;

/// Only files that include each other go deeper.
const DEEPEST: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One setting. It has no `Debug`, since its values may be passwords.
#[derive(Clone)]
pub(super) struct Directive {
    /// Where the user wrote it, such as `/etc/valkey.conf, line 3`.
    pub place: String,
    /// In lower case.
    pub name: String,
    pub values: Vec<Vec<u8>>,
}

impl Directive {
    pub fn new(place: &str, name: &str, values: &[&[u8]]) -> Self {
        let values = values.iter().map(|value| value.to_vec()).collect();
        Self { place: place.into(), name: name.to_ascii_lowercase(), values }
    }

    fn of_words(place: String, mut words: Vec<Vec<u8>>) -> Option<Self> {
        let name = String::from_utf8_lossy(words.first()?).to_ascii_lowercase();
        Some(Self { place, name, values: words.split_off(1) })
    }

    /// Its values in lower case, with spaces between them.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.values.join(&b' ')).to_ascii_lowercase()
    }

    pub fn only_value(&self) -> Result<&[u8], EngineError> {
        match &self.values[..] {
            [value] => Ok(value),
            _ => Err(self.refuse(&format!(
                "`{}` takes one value. Put one with spaces in quotes",
                self.name
            ))),
        }
    }

    pub fn path(&self) -> Result<&Path, EngineError> {
        Ok(OsStr::from_bytes(self.only_value()?).as_ref())
    }

    /// A message about this setting, which begins with its place.
    pub fn say(&self, words: &str) -> String {
        format!("{}: {words}", self.place)
    }

    pub fn refuse(&self, why: &str) -> EngineError {
        EngineError::Config(self.say(why))
    }

    /// As one line of a config file, whatever its values hold.
    pub fn line(&self) -> String {
        let values = self.values.iter().map(|value| format!(" {}", quoted(value)));
        format!("{}{}\n", quoted(self.name.as_bytes()), values.collect::<String>())
    }
}

pub(super) fn quoted(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !br#""'\"#.contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return String::from_utf8_lossy(word).into_owned();
    }
    format!("\"{}\"", word.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>())
}

pub(super) struct Reader<'a> {
    volume: &'a Path,
    /// What a relative path starts from. Each `dir` changes it, as in the server.
    folder: PathBuf,
    pub directives: Vec<Directive>,
    /// The files in the volume that each start needs.
    pub in_volume: Vec<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(volume: &'a Path, working_folder: PathBuf) -> Self {
        Self { volume, folder: working_folder, directives: Vec::new(), in_volume: Vec::new() }
    }

    /// Reads the server's arguments. Each comes with the name of its source.
    pub fn arguments(&mut self, arguments: &[(&str, &[u8])]) -> Result<(), EngineError> {
        let mut rest = arguments.iter().copied().peekable();
        if let Some((source, file)) = rest.next_if(|(_, word)| !word.starts_with(b"-")) {
            self.include(&Directive::new(source, "include", &[file]), 0)?;
        }
        while let Some((source, word)) = rest.next() {
            let words = word.strip_prefix(b"--").and_then(split);
            let option = words.and_then(|words| Directive::of_words(String::new(), words));
            let Some(mut option) = option else {
                return Err(EngineError::Config(format!(
                    "{source}: give a config file first, and then options like `--maxmemory 1gb`"
                )));
            };
            // The server knows no `--name=value`, and the value may be a password.
            option.place =
                format!("--{} in {source}", option.name.split('=').next().unwrap_or_default());
            if option.values.is_empty() && option.name != "save" {
                option.values.extend(rest.next().map(|(_, value)| value.to_vec()));
            }
            while let Some((_, value)) = rest.next_if(|(_, word)| !word.starts_with(b"--")) {
                option.values.push(value.to_vec());
            }
            if option.values.is_empty() && option.name == "save" {
                option.values.push(Vec::new());
            }
            self.take(option, 0)?;
        }
        Ok(())
    }

    /// Where a file is that the server is to read.
    pub fn locate(&mut self, name: &[u8]) -> PathBuf {
        let below = |folder: &Path| folder.join(OsStr::from_bytes(name)).components().collect();
        let here: PathBuf = below(&self.folder);
        let there: PathBuf = below(self.volume);
        // The official images start in the volume's root, and slotinit's images do not.
        let path = if !here.exists() && there.exists() { there } else { here };
        if path.starts_with(self.volume) {
            self.in_volume.push(path.clone());
        }
        path
    }

    /// The lines of an access list's file. They have no quotes.
    pub fn access_list(&mut self, directive: &Directive) -> Result<Vec<Directive>, EngineError> {
        let path = self.locate(directive.only_value()?);
        let mut users = Vec::new();
        for (place, line) in lines(&path, directive)? {
            let words = line.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
            match Directive::of_words(place.clone(), words.map(Vec::from).collect()) {
                Some(user) if user.name == "user" => users.push(user),
                _ => {
                    return Err(EngineError::Config(format!(
                        "{place}: begin the line with `user`"
                    )));
                }
            }
        }
        Ok(users)
    }

    fn take(&mut self, directive: Directive, depth: usize) -> Result<(), EngineError> {
        match directive.name.as_str() {
            "include" => self.include(&directive, depth + 1),
            "dir" => {
                self.folder.push(directive.path()?);
                self.directives.push(directive);
                Ok(())
            }
            _ => {
                self.directives.push(directive);
                Ok(())
            }
        }
    }

    fn include(&mut self, directive: &Directive, depth: usize) -> Result<(), EngineError> {
        if depth > DEEPEST {
            return Err(directive.refuse("this file includes itself. Take the line out"));
        }
        let named = self.locate(directive.only_value()?);
        for path in matches(named).map_err(|why| directive.refuse(&why.to_string()))? {
            for (place, line) in lines(&path, directive)? {
                let words = split(&line).ok_or_else(|| {
                    EngineError::Config(format!(
                        "{place}: a quote is not closed, or text follows it without a space"
                    ))
                })?;
                if let Some(directive) = Directive::of_words(place, words) {
                    self.take(directive, depth)?;
                }
            }
        }
        Ok(())
    }
}

/// A pattern may match no file, and never matches a hidden one. Any other path stands for itself.
fn matches(path: PathBuf) -> Result<Vec<PathBuf>, EngineError> {
    let Some(pattern) = path.to_str().filter(|text| text.contains(['*', '?', '['])) else {
        return Ok(vec![path]);
    };
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(pattern, options).map_err(EngineError::config)?;
    paths.map(|path| path.map_err(EngineError::config)).collect()
}

/// The lines that are neither empty nor comments, each with its place.
fn lines(path: &Path, named_by: &Directive) -> Result<Vec<(String, Vec<u8>)>, EngineError> {
    let shown = path.display();
    // A pipe would make the start hang.
    if path.metadata().is_ok_and(|meta| !meta.is_file()) {
        return Err(named_by.refuse(&format!(
            "{shown} is not a file. A bind mount of a missing file makes a folder"
        )));
    }
    let bytes = std::fs::read(path).map_err(|error| {
        named_by.refuse(&format!(
            "cannot read {shown}: {error}. Mount the file, and give its whole path"
        ))
    })?;
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let mut lines = Vec::new();
    for (index, line) in text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
        let place = format!("{shown}, line {}", index + 1);
        // The server would drop the rest of such a line, and join the next one to it.
        if line.contains(&0) || line.contains(&b'\r') {
            return Err(EngineError::Config(format!(
                "{place}: this is not plain text. Save the file as UTF-8, with line feeds"
            )));
        }
        if !line.is_empty() && !line.starts_with(b"#") {
            lines.push((place, line.to_vec()));
        }
    }
    Ok(lines)
}

/// A line's words. `None` if its quotes do not fit.
fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let end = rest.iter().position(|byte| b" \t\r\n\"'".contains(byte)).unwrap_or(rest.len());
        let mut word = rest[..end].to_vec();
        rest = &rest[end..];
        if let [quote @ (b'"' | b'\''), inside @ ..] = rest {
            rest = unquote(*quote, inside, &mut word)?;
            if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
                return None;
            }
        }
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// Adds the text up to the closing `quote` to `word`, and returns what follows.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, after) = match (quote, rest) {
            (_, []) => return None,
            (b'"', [b'\\', b'x', high, low, after @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                (hex::decode([*high, *low]).ok()?[0], after)
            }
            (b'"', [b'\\', b'n', after @ ..]) => (b'\n', after),
            (b'"', [b'\\', b'r', after @ ..]) => (b'\r', after),
            (b'"', [b'\\', b't', after @ ..]) => (b'\t', after),
            (b'"', [b'\\', b'b', after @ ..]) => (0x08, after),
            (b'"', [b'\\', b'a', after @ ..]) => (0x07, after),
            (b'"', [b'\\', byte, after @ ..]) => (*byte, after),
            (b'\'', [b'\\', b'\'', after @ ..]) => (b'\'', after),
            (_, [byte, after @ ..]) if *byte == quote => return Some(after),
            (_, [byte, after @ ..]) => (*byte, after),
        };
        word.push(byte);
        rest = after;
    }
}
