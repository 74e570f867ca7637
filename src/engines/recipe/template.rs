//! Text with `{{values}}` in it. There is one loop, over members, and nothing else.

use std::collections::BTreeMap;

use crate::core::engine::numbered_host;
use crate::error::EngineError;

/// The values that every template has.
pub(super) const COMMON: &[&str] =
    &["host", "number", "address", "name", "count", "data", "files", "start", "first", "open"];
const LISTS: &[&str] = &["members", "others", "live"];
const OF_A_MEMBER: &[&str] = &["member.host", "member.number"];

#[derive(Debug, PartialEq)]
pub(super) struct Template(Vec<Part>);

#[derive(Debug, PartialEq)]
enum Part {
    Text(String),
    Value(String, Escape),
    Each { list: String, between: String, body: Vec<Part> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Escape {
    /// Only characters that mean nothing in any common format may pass.
    Plain,
    Raw,
    Json,
    Xml,
    Shell,
    Properties,
}

/// Where a template's text goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// A file or a request, which something will parse.
    Document,
    Variable,
    /// An argument or a path, which other users can see.
    Public,
}

/// What a template may name.
pub(super) struct Scope<'a> {
    pub place: Place,
    pub values: &'a [&'a str],
    pub secrets: &'a [&'a str],
    /// The step is about one member, even outside a loop.
    pub has_member: bool,
}

/// What a template is filled with. It holds secrets, so it must not derive `Debug`.
pub(super) struct TemplateValues {
    pub named: BTreeMap<String, String>,
    pub lists: BTreeMap<&'static str, Vec<u32>>,
    pub key: Box<dyn Fn(&str) -> String>,
}

/// A loop whose end has not come yet.
struct Opened {
    before: Vec<Part>,
    list: String,
    between: String,
    offset: usize,
}

/// A mistake in a template's text.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct TemplateError {
    pub lines_before: usize,
    pub cause: EngineError,
}

impl Template {
    pub fn parse(text: &str, scope: &Scope) -> Result<Self, TemplateError> {
        let lines = |offset: usize| text[..offset].matches('\n').count();
        let mut parts = Vec::new();
        let mut rest = text;
        let mut opened: Option<Opened> = None;
        while let Some(first) = rest.find("{{") {
            // In a row of braces, the last two count.
            let start = rest.len() - rest[first..].trim_start_matches('{').len() - 2;
            let offset = text.len() - rest.len() + start;
            let fail = |cause| TemplateError { lines_before: lines(offset), cause };
            parts.push(Part::Text(rest[..start].into()));
            let Some((tag, after)) = rest[start + 2..].split_once("}}") else {
                return Err(fail(EngineError::config("close this {{ with }}")));
            };
            rest = after;
            let tag = tag.trim();
            if let Some(opening) = tag.strip_prefix('#') {
                let (list, between) = self::opening(opening, opened.is_some()).map_err(fail)?;
                opened = Some(Opened { before: std::mem::take(&mut parts), list, between, offset });
            } else if let Some(closing) = tag.strip_prefix('/') {
                let ended = opened.take().filter(|opened| opened.list == closing);
                let Opened { before, list, between, .. } = ended.ok_or_else(|| {
                    fail(EngineError::config("this ends a loop that has not begun"))
                })?;
                let body = std::mem::replace(&mut parts, before);
                parts.push(Part::Each { list, between, body });
            } else {
                parts.push(value(tag, scope, opened.is_some()).map_err(fail)?);
                continue;
            }
            // A loop's tag on a line of its own leaves no empty line.
            if offset == 0 || text[..offset].ends_with('\n') {
                rest = rest.strip_prefix('\n').unwrap_or(rest);
            }
        }
        if let Some(Opened { list, offset, .. }) = opened {
            let cause = EngineError::Config(format!("end this loop with {{{{/{list}}}}}"));
            return Err(TemplateError { lines_before: lines(offset), cause });
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }

    pub fn fill(
        &self,
        values: &TemplateValues,
        member: Option<u32>,
    ) -> Result<String, EngineError> {
        fill(&self.0, values, member)
    }
}

/// A loop's list, and what goes between its members.
fn opening(tag: &str, in_loop: bool) -> Result<(String, String), EngineError> {
    let (list, between) = tag.split_once(' ').unwrap_or((tag, "''"));
    match shlex::split(between).as_deref() {
        _ if in_loop => Err(EngineError::config("a loop cannot be inside another")),
        _ if !LISTS.contains(&list) => {
            Err(EngineError::Config(format!("loop over one of: {}", LISTS.join(", "))))
        }
        Some([between]) => Ok((list.into(), between.clone())),
        _ => Err(EngineError::config(
            "put what goes between the members in quotes, as in {{#members ','}}",
        )),
    }
}

fn value(tag: &str, scope: &Scope, in_loop: bool) -> Result<Part, EngineError> {
    let (name, filter) = tag.split_once('|').map_or((tag, ""), |(a, b)| (a.trim(), b.trim()));
    let is_key = name.strip_prefix("key.").is_some_and(is_word);
    if is_key || scope.secrets.contains(&name) {
        if scope.place == Place::Public {
            return Err(EngineError::Config(format!(
                "{name} is a secret, which others could see here. Put it in a file, or in `env`"
            )));
        }
    } else if OF_A_MEMBER.contains(&name) {
        if !in_loop && !scope.has_member {
            return Err(EngineError::Config(format!(
                "{name} belongs in a loop, or in `admit`, `remove` or `handover`"
            )));
        }
    } else if name == "command" {
        return Err(EngineError::config(
            "{{command}} must be a whole argument of a command under [start]",
        ));
    } else if !COMMON.contains(&name) && !scope.values.contains(&name) {
        let known = [COMMON, OF_A_MEMBER, scope.values, scope.secrets, &["key.NAME"]].concat();
        let shown = if is_word(&name.replace('.', "")) { name } else { "of that name" };
        return Err(EngineError::Config(format!(
            "there is no value {shown}. Use one of: {}",
            known.join(", ")
        )));
    }
    let escape = match filter {
        "" if scope.place == Place::Document && name != "open" => Escape::Plain,
        "" | "raw" => Escape::Raw,
        "json" => Escape::Json,
        "xml" => Escape::Xml,
        "shell" => Escape::Shell,
        "properties" => Escape::Properties,
        _ => {
            return Err(EngineError::config(
                "after the bar, use one of: json, xml, shell, properties, raw",
            ));
        }
    };
    Ok(Part::Value(name.into(), escape))
}

pub(super) fn is_word(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (1..=64).contains(&text.len()) && text.chars().all(is_letter)
}

fn fill(
    parts: &[Part],
    values: &TemplateValues,
    member: Option<u32>,
) -> Result<String, EngineError> {
    let piece = |part: &Part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Value(name, escape) => {
            let value = match (name.as_str(), member, name.strip_prefix("key.")) {
                ("member.host", Some(number), _) => numbered_host(number),
                ("member.number", Some(number), _) => number.to_string(),
                (_, _, Some(purpose)) => (values.key)(purpose),
                _ => values.named[name].clone(),
            };
            escape.apply(&value).ok_or_else(|| {
                EngineError::Config(format!(
                    "the value of {name} has a character that could change the text around it. \
                     Name the text's format, as in {{{{{name}|json}}}}"
                ))
            })
        }
        Part::Each { list, between, body } => {
            let each = values.lists[list.as_str()].iter().map(|it| fill(body, values, Some(*it)));
            Ok(each.collect::<Result<Vec<_>, _>>()?.join(between))
        }
    };
    parts.iter().map(piece).collect()
}

impl Escape {
    fn apply(self, value: &str) -> Option<String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:+@".contains(c);
        let each = |escape: fn(char) -> String| {
            value
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c.into() } else { escape(c) })
                .collect()
        };
        match self {
            Self::Plain if value.chars().all(is_plain) => Some(value.into()),
            Self::Plain => None,
            Self::Raw => Some(value.into()),
            Self::Json => serde_json::to_string(value).ok(),
            Self::Shell => Some(format!("'{}'", value.replace('\'', r"'\''"))),
            Self::Xml => Some(each(|c| format!("&#{};", u32::from(c)))),
            Self::Properties => Some(each(|c| {
                c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
            })),
        }
    }
}
