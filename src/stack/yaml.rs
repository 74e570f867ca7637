//! A YAML document as a tree. It keeps the lines that `check` names and the comments that `new`
//! writes, and leaves each scalar as the text that it was, since only Docker knows its type.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};

const DEEPEST: usize = 32;
/// A few aliases can stand for gigabytes, so each counts with all that it stands for.
const MOST_BYTES: usize = 8 << 20;
const WIDTH: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    /// It counts from 1. The value of a key has that key's line.
    pub line: usize,
    comment: Option<String>,
    is_compact: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    /// Written without quotes, so it may be a number or a switch.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {why}")]
pub struct YamlError {
    line: usize,
    why: String,
}

impl From<ScanError> for YamlError {
    fn from(error: ScanError) -> Self {
        let why =
            format!("this is not YAML ({}). Check its indentation and its quotes", error.info());
        Self { line: error.marker().line(), why }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
}

/// For a word or a number of slotinit's own. A user's text is always [`quoted`].
pub fn plain(text: impl ToString) -> Node {
    Value::Plain(text.to_string()).into()
}

pub fn quoted(text: impl ToString) -> Node {
    Value::Quoted(text.to_string()).into()
}

/// A map of plain values, which is written on one line.
pub fn compact(entries: &[(&str, &str)]) -> Node {
    let entries = entries.iter().map(|(key, value)| (key.to_string(), plain(value)));
    Node { is_compact: true, ..Value::Map(entries.collect()).into() }
}

/// A key that is missing gives a null.
impl Index<&str> for Node {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        static NULL: Node = Node { value: Value::Null, line: 0, comment: None, is_compact: false };
        self.entries().iter().find(|(name, _)| name == key).map_or(&NULL, |(_, node)| node)
    }
}

/// A key that is missing is added.
impl IndexMut<&str> for Node {
    fn index_mut(&mut self, key: &str) -> &mut Self {
        let entries = self.entries_mut();
        let index = entries.iter().position(|(name, _)| name == key).unwrap_or(entries.len());
        if index == entries.len() {
            entries.push((key.into(), Self::default()));
        }
        &mut entries[index].1
    }
}

impl Node {
    pub fn parse(text: &str) -> Result<Self, YamlError> {
        let mut reader =
            Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), bytes: 0 };
        let mut root = None;
        loop {
            match reader.next()? {
                (Event::StreamEnd, _) => return Ok(root.unwrap_or_default()),
                (Event::DocumentStart(_), span) if root.is_some() => {
                    return Err(fault(
                        span,
                        "a second document begins here. Keep one in each file",
                    ));
                }
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, span) => root = Some(reader.node(event, span, 0)?),
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries().iter().any(|(name, _)| name == key)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// Compose takes a single value for a list of one in many places.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            Value::Plain(_) | Value::Quoted(_) => std::slice::from_ref(self),
            Value::Null | Value::Map(_) => &[],
        }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Anything else becomes an empty map.
    pub fn entries_mut(&mut self) -> &mut Vec<(String, Self)> {
        if !matches!(self.value, Value::Map(_)) {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(entries) = &mut self.value else { unreachable!("it has just become one") };
        entries
    }

    pub fn remove(&mut self, key: &str) -> Self {
        let Some(index) = self.entries().iter().position(|(name, _)| name == key) else {
            return Self::default();
        };
        self.entries_mut().remove(index).1
    }

    pub fn push(&mut self, item: Self) {
        self.value = Value::List(self.items().iter().cloned().chain([item]).collect());
        self.is_compact = true;
    }

    /// The comment stands above the node's key.
    pub fn noted(self, comment: &str) -> Self {
        Self { comment: Some(comment.into()), ..self }
    }

    /// Writes a map. An empty line comes before each section, and between services.
    pub fn write(&self, indent: usize, out: &mut String) {
        for (index, (key, node)) in self.entries().iter().enumerate() {
            if index > 0 && (indent == 0 || (indent == 2 && node.has("image"))) {
                out.push('\n');
            }
            node.comment.iter().for_each(|text| *out += &format!("{:indent$}# {text}\n", ""));
            node.write_after(format!("{:indent$}{}:", "", scalar(key)), indent, out);
        }
    }

    fn write_after(&self, lead: String, indent: usize, out: &mut String) {
        let one_line = match &self.value {
            Value::Null => return *out += &(lead + "\n"),
            Value::Plain(text) => Some(text.clone()),
            Value::Quoted(text) => Some(in_quotes(text)),
            _ if self.items().is_empty() && self.entries().is_empty() => self.on_one_line(),
            _ => {
                self.on_one_line().filter(|text| self.is_compact && lead.len() + text.len() < WIDTH)
            }
        };
        match one_line {
            Some(text) => *out += &format!("{lead} {text}\n"),
            None => {
                *out += &(lead + "\n");
                let indent = indent + 2;
                self.items()
                    .iter()
                    .for_each(|it| it.write_after(format!("{:indent$}-", ""), indent, out));
                self.write(indent, out);
            }
        }
    }

    /// `None` if some part would mean something else between brackets.
    fn on_one_line(&self) -> Option<String> {
        Some(match &self.value {
            Value::Null => "null".into(),
            Value::Plain(text) if text.contains([',', ':', '?', '[', ']', '{', '}']) => {
                return None;
            }
            Value::Plain(text) => text.clone(),
            Value::Quoted(text) => in_quotes(text),
            Value::List(items) => {
                let items: Option<Vec<_>> = items.iter().map(Self::on_one_line).collect();
                format!("[{}]", items?.join(", "))
            }
            Value::Map(entries) => {
                let entry = |(key, node): &(String, Self)| {
                    Some(format!("{}: {}", scalar(key), node.on_one_line()?))
                };
                format!("{{{}}}", entries.iter().map(entry).collect::<Option<Vec<_>>>()?.join(", "))
            }
        })
    }
}

/// A name, in quotes unless YAML would read it as that text without them.
pub fn name(text: &str) -> Node {
    const SWITCHES: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !SWITCHES.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_word { plain(text) } else { quoted(text) }
}

fn scalar(text: &str) -> String {
    name(text).on_one_line().expect("a name has no bare brackets")
}

/// JSON's strings are YAML's too, but for three characters that Docker's parser takes for line ends.
fn in_quotes(text: &str) -> String {
    let json = serde_json::to_string(text).expect("it is text");
    json.replace('\u{85}', "\\N").replace('\u{2028}', "\\L").replace('\u{2029}', "\\P")
}

fn fault(span: Span, why: impl ToString) -> YamlError {
    YamlError { line: span.start.line(), why: why.to_string() }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Each with its share of `bytes`.
    anchors: HashMap<usize, (Node, usize)>,
    bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), YamlError> {
        Ok(self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())))?)
    }

    fn grow(&mut self, bytes: usize, span: Span) -> Result<(), YamlError> {
        self.bytes += bytes;
        if self.bytes > MOST_BYTES {
            Err(fault(span, "the file is too large with its aliases filled in"))
        } else {
            Ok(())
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, YamlError> {
        if depth > DEEPEST {
            return Err(fault(span, format!("this is nested more than {DEEPEST} levels deep")));
        }
        let before = self.bytes;
        self.grow(size_of::<Node>(), span)?;
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor).cloned();
                let (node, bytes) =
                    found.ok_or_else(|| fault(span, "this alias is within its own anchor"))?;
                return self.grow(bytes, span).map(|()| node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(text.len(), span)?;
                let is_plain = style == ScalarStyle::Plain && tag.is_none() && !text.contains('\n');
                let value = match &*text {
                    "" | "~" | "null" | "Null" | "NULL" if is_plain => Value::Null,
                    _ if is_plain => Value::Plain(text.into()),
                    _ => Value::Quoted(text.into()),
                };
                (value, anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.list(depth + 1)?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(self.map(depth + 1)?), anchor),
            _ => return Err(fault(span, "the file ends too early")),
        };
        let node = Node { line: span.start.line(), ..value.into() };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.bytes - before));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, YamlError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Vec<(String, Node)>, YamlError> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashMap::new());
        loop {
            let (key, span) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, span) => (self.node(event, span, depth)?, span),
            };
            let key = key
                .text()
                .ok_or_else(|| fault(span, "put quotes around a value that begins with {{"))?;
            let (event, place) = self.next()?;
            let node = Node { line: span.start.line(), ..self.node(event, place, depth)? };
            if key == "<<" {
                merged.extend(node.items().iter().chain([&node]).flat_map(Node::entries).cloned());
            } else if let Some(line) = keys.insert(key.to_owned(), node.line) {
                return Err(fault(
                    span,
                    format!("{key} is on line {line} already. Keep one of the two"),
                ));
            } else {
                entries.push((key.into(), node));
            }
        }
        // A map's own keys win over those that it merges in, and an earlier source over a later one.
        entries.extend(
            merged.into_iter().filter(|(key, node)| keys.insert(key.clone(), node.line).is_none()),
        );
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn anchors_and_merges_are_filled_in_and_keep_their_lines() {
        let root =
            Node::parse("base: &base {a: 1, b: 2}\nown:\n  <<: [*base]\n  b: '3'\n").unwrap();
        let of = |key| (root["own"][key].text().unwrap(), root["own"][key].line);
        assert_eq!([of("a"), of("b")], [("1", 1), ("3", 4)]);
    }

    #[test]
    fn a_file_past_a_limit_is_refused() {
        let level = |it: usize| format!("a{}: &a{0} [{}]\n", it + 1, format!("*a{it}, ").repeat(9));
        let bomb = format!("a0: &a0 x\n{}", (0..12).map(level).collect::<String>());
        for (text, why) in [
            (&*bomb, "too large"),
            (&format!("{}x", "- ".repeat(100_000)), "levels deep"),
            ("a: &a [*a]", "its own anchor"),
            ("a: 1\na: 2", "on line 1 already"),
            ("a: {{.Task.Name}}", "put quotes"),
        ] {
            let error = Node::parse(text).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }

    #[test]
    fn fuzz_stack_files() {
        let samples = [
            "# A stack\nservices:\n  db:\n    image: ${IMAGE:-a}\n    ports:\n      - \"80:80\"\n",
            "a: &x {b: [1, 'c']}\nd:\n  <<: *x\n  e: |\n    f\n",
        ];
        crate::verify::fuzz::fuzz_text(&samples, |text| {
            Node::parse(text).map(|root| root.write(0, &mut String::new())).is_ok()
        });
    }

    proptest! {
        #![proptest_config(crate::formats::samples::seeded())]

        #[test]
        fn any_text_stays_text_as_a_key_a_value_and_an_item(text in "[a-z:#,'\"{}\\[\\]*&!|>%@ \n\t\\\\\u{85}é-]{0,8}") {
            let (mut root, mut written) = (Node::default(), String::new());
            root[&text] = name(&text);
            root["the list"].push(name(&text));
            root.write(0, &mut written);
            let read = Node::parse(&written).unwrap();
            prop_assert_eq!([read[&text].text(), read["the list"].items()[0].text()], [Some(&*text); 2]);
        }
    }
}
