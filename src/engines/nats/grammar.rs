//! The format of the server's config files, read into a tree and written out again.

use std::fmt;
use std::path::Path;

use crate::config::secret;
use crate::engines::support::variables;
use crate::error::EngineError;

/// For blocks, includes and variables together. It ends a file that includes itself.
const DEEPEST: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// As it was written, with its quotes, so that the server decides what type it has.
    Scalar(String),
    List(Vec<Value>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Value,
    /// Such as `/etc/nats.conf, line 3`. It is empty for slotinit's own entries.
    pub origin: String,
    /// A later value refers to it as `$KEY`, so the key need not be one that the server knows.
    pub is_variable: bool,
}

impl Value {
    pub fn string(text: &str) -> Self {
        let escape = |letter: char| match letter {
            '"' | '\\' => format!("\\{letter}"),
            _ if letter.is_ascii_control() => format!("\\x{:02x}", letter as u32),
            _ => letter.into(),
        };
        Self::Scalar(format!("\"{}\"", text.chars().map(escape).collect::<String>()))
    }

    pub fn bare(word: impl fmt::Display) -> Self {
        Self::Scalar(word.to_string())
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| Entry::new(key, value)).collect())
    }

    /// A scalar without its quotes. Escapes stay as they are.
    pub fn text(&self) -> &str {
        match self {
            Self::Scalar(raw) if raw.starts_with(['"', '\'']) => &raw[1..raw.len() - 1],
            Self::Scalar(raw) => raw,
            Self::List(_) | Self::Map(_) => "",
        }
    }

    pub fn is_yes(&self) -> bool {
        ["true", "yes", "on", "enable", "enabled"].contains(&self.text().to_lowercase().as_str())
    }

    /// A map's entry under one of the names that the server has for a setting.
    pub fn find(&self, names: &[&str]) -> Option<&Entry> {
        match self {
            Self::Map(entries) => entries.iter().rfind(|entry| entry.is(names)),
            Self::Scalar(_) | Self::List(_) => None,
        }
    }
}

impl Entry {
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: key.into(), value, origin: String::new(), is_variable: false }
    }

    pub fn is(&self, names: &[&str]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(&self.key))
    }
}

/// Of two entries with the same spelling, the server takes the later.
pub fn put(entries: &mut Vec<Entry>, entry: Entry) {
    entries.retain(|old| old.key != entry.key);
    entries.push(entry);
}

pub fn read_file(path: &Path) -> Result<Vec<Entry>, EngineError> {
    read_nested(path, 0)
}

fn read_nested(path: &Path, depth: usize) -> Result<Vec<Entry>, EngineError> {
    let name = path.display().to_string();
    let text = secret::read_text(path)
        .map_err(|error| EngineError::Config(format!("cannot read {name}: {error}")))?;
    Reader::new(&text, &name, path.parent().unwrap_or(path), depth).document()
}

/// `name` says where the text is from. Its includes are relative to the root.
pub fn read(text: &str, name: &str) -> Result<Vec<Entry>, EngineError> {
    Reader::new(text, name, Path::new("/"), 0).document()
}

struct Reader<'a> {
    rest: &'a str,
    line: usize,
    name: &'a str,
    folder: &'a Path,
    /// The maps that are open, outermost first. A variable is looked up in them.
    scopes: Vec<Vec<Entry>>,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, name: &'a str, folder: &'a Path, depth: usize) -> Self {
        Self { rest: text, line: 1, name, folder, scopes: Vec::new(), depth }
    }

    fn origin(&self) -> String {
        format!("{}, line {}", self.name, self.line)
    }

    /// It never quotes the text, which may be a secret.
    fn fault(&self, why: &str) -> EngineError {
        EngineError::config(why).within(self.origin())
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(ends).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, letters: &[char]) -> bool {
        let found = self.rest.starts_with(letters);
        self.advance(usize::from(found));
        found
    }

    fn is_at_comment(&self) -> bool {
        self.rest.starts_with('#') || self.rest.starts_with("//")
    }

    /// Passes over white space, comments and what separates two values.
    fn skip_gap(&mut self) {
        loop {
            self.take_until(|letter| !letter.is_whitespace() && !matches!(letter, ',' | ';'));
            if !self.is_at_comment() {
                return;
            }
            self.take_until(|letter| matches!(letter, '\n' | '\r'));
        }
    }

    fn end_value(&mut self) -> Result<(), EngineError> {
        self.take_until(|letter| !matches!(letter, ' ' | '\t'));
        let ends = self.rest.starts_with(['\n', '\r', ',', ';', '}', ']']);
        if ends || self.rest.is_empty() || self.is_at_comment() {
            Ok(())
        } else {
            Err(self.fault("more text follows the value. Put a value with spaces in quotes"))
        }
    }

    fn document(&mut self) -> Result<Vec<Entry>, EngineError> {
        self.scopes.push(Vec::new());
        loop {
            self.skip_gap();
            if self.rest.is_empty() {
                return Ok(self.scopes.pop().unwrap_or_default());
            }
            // Braces may stand around the whole, as in JSON.
            if !self.eat(&['{', '}']) {
                self.entry()?;
            }
        }
    }

    fn entry(&mut self) -> Result<(), EngineError> {
        let origin = self.origin();
        let key = if self.rest.starts_with(['"', '\'']) {
            self.scalar()?.text().to_owned()
        } else {
            self.take_until(|letter| letter.is_whitespace() || matches!(letter, ':' | '=')).into()
        };
        self.take_until(|letter| !letter.is_whitespace());
        let has_separator = self.eat(&[':', '=']);
        self.take_until(|letter| !letter.is_whitespace());
        if key.is_empty() || self.rest.is_empty() {
            return Err(EngineError::Config(format!(
                "{origin}: a setting needs a name and a value"
            )));
        }
        let entries = if key.eq_ignore_ascii_case("include") && !has_separator {
            // The server takes even an absolute path as relative to the including file.
            let path = self.folder.join(self.scalar()?.text().trim_start_matches('/'));
            read_nested(&path, self.deeper()?).map_err(|why| why.within(&origin))?
        } else {
            vec![Entry { key, value: self.value()?, origin, is_variable: false }]
        };
        let scope = self.scopes.last_mut().expect("an entry is in a map");
        entries.into_iter().for_each(|entry| put(scope, entry));
        self.end_value()
    }

    fn deeper(&self) -> Result<usize, EngineError> {
        if self.depth < DEEPEST {
            Ok(self.depth + 1)
        } else {
            Err(self.fault("it is nested too deeply, or refers to itself"))
        }
    }

    fn value(&mut self) -> Result<Value, EngineError> {
        let outer = self.depth;
        let unclosed = self.fault("this bracket is never closed");
        self.depth = self.deeper()?;
        let goes_on = |reader: &mut Self, closing: char| {
            reader.skip_gap();
            if reader.rest.is_empty() { Err(unclosed.clone()) } else { Ok(!reader.eat(&[closing])) }
        };
        let value = if self.eat(&['{']) {
            self.scopes.push(Vec::new());
            while goes_on(self, '}')? {
                self.entry()?;
            }
            Value::Map(self.scopes.pop().unwrap_or_default())
        } else if self.eat(&['[']) {
            let mut items = Vec::new();
            while goes_on(self, ']')? {
                items.push(self.value()?);
                self.end_value()?;
            }
            Value::List(items)
        } else if self.rest.starts_with('$') && !self.rest.starts_with("$2a$") {
            // The exception is for a bcrypt hash.
            let reference = self.scalar()?;
            self.variable(&reference.text()[1..])?
        } else {
            self.scalar()?
        };
        self.depth = outer;
        Ok(value)
    }

    fn scalar(&mut self) -> Result<Value, EngineError> {
        let unclosed = self.fault("this quote is never closed");
        if self.eat(&['(']) {
            let end = self.rest.find("\n)").ok_or(unclosed)?;
            let block = self.advance(end + 1);
            self.advance(1);
            return Ok(Value::string(block));
        }
        let mut letters = self.rest.char_indices();
        let quote = self.rest.chars().next().filter(|first| matches!(first, '"' | '\''));
        if quote.is_some() {
            letters.next();
        }
        let length = loop {
            match (letters.next(), quote) {
                (Some((_, '\\')), Some('"') | None) => drop(letters.next()),
                (Some((at, letter)), Some(quote)) if letter == quote => break at + 1,
                (Some((at, ' ' | '\t' | '\n' | '\r' | ',' | ';' | ']' | '}')), None) => break at,
                (Some(_), _) => {}
                (None, Some(_)) => return Err(unclosed),
                (None, None) => break self.rest.len(),
            }
        };
        if length == 0 {
            return Err(self.fault("a value is missing"));
        }
        Ok(Value::bare(self.advance(length)))
    }

    fn variable(&mut self, name: &str) -> Result<Value, EngineError> {
        let mut visible = self.scopes.iter_mut().rev().flatten();
        if let Some(entry) = visible.find(|entry| entry.key == name) {
            entry.is_variable = true;
            return Ok(entry.value.clone());
        }
        let Some(text) = variables::from_environment(name)? else {
            return Err(self.fault(
                "the variable after `$` is not set. Set it, or put the value in quotes if it is text",
            ));
        };
        let source = format!("{}: the variable {name}", self.origin());
        let mut reader = Reader::new(text.trim(), &source, self.folder, self.depth);
        let value = reader.value()?;
        reader.end_value()?;
        Ok(value)
    }
}

/// A config file for the server.
#[derive(Default)]
pub struct Written {
    pub text: String,
    /// Where each line came from.
    pub origins: Vec<String>,
}

impl Written {
    pub fn of(entries: &[Entry]) -> Self {
        let mut written = Self::default();
        written.entries(entries, "");
        written
    }

    fn push(&mut self, text: &str, origin: &str) {
        self.text += text;
        self.origins.extend(text.matches('\n').map(|_| origin.to_owned()));
    }

    fn entries(&mut self, entries: &[Entry], outer: &str) {
        for (index, entry) in entries.iter().enumerate() {
            let origin = if entry.origin.is_empty() { outer } else { &entry.origin };
            self.key(&entry.key, origin);
            self.value(&entry.value, origin);
            self.push("\n", origin);
            // The server refuses an unknown key that nothing refers to. So the next key does, and
            // is then given its real value.
            if entry.is_variable
                && let Some(next) = entries.get(index + 1)
            {
                self.key(&next.key, origin);
                self.push(&format!("${}\n", entry.key), origin);
            }
        }
    }

    /// A key has no escapes.
    fn key(&mut self, key: &str, origin: &str) {
        let quote = if key.contains('"') { '\'' } else { '"' };
        self.push(&format!("{quote}{key}{quote}: "), origin);
    }

    fn value(&mut self, value: &Value, origin: &str) {
        match value {
            Value::Scalar(raw) => self.push(raw, origin),
            Value::Map(entries) => {
                self.push("{\n", origin);
                self.entries(entries, origin);
                self.push("}", origin);
            }
            Value::List(items) => {
                self.push("[", origin);
                for (index, item) in items.iter().enumerate() {
                    self.push(if index == 0 { "" } else { ", " }, origin);
                    self.value(item, origin);
                }
                self.push("]", origin);
            }
        }
    }
}
