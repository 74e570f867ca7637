//! A recipe's file, checked as a whole. Each mistake is reported with its line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU16;
use std::ops::Range;
use std::path::{Component, Path};

use serde::Deserialize;
use toml::Spanned;

use super::step::{Step, Target};
use super::template::{COMMON, Place, Scope, Template, TemplateError, is_word};
use super::{Argument, Recipe, Variable};
use crate::core::Scheme;
use crate::core::protocol::registry::RegistryOptions;
use crate::engines::Profile;
use crate::error::EngineError;
use crate::process::Signal;

const FORMAT: i64 = 1;

type Text = Spanned<String>;
type Line = Spanned<Vec<Text>>;

#[derive(Deserialize)]
struct Head {
    format: Option<Spanned<i64>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct File {
    format: i64,
    name: Option<Text>,
    volume: Option<Text>,
    user: Option<String>,
    data: Option<Text>,
    majority: bool,
    only_copies: bool,
    together: Option<Spanned<bool>>,
    stop_signal: Option<Text>,
    values: BTreeMap<Text, Variable>,
    env: BTreeMap<Text, Text>,
    files: BTreeMap<Text, Text>,
    start: Starts,
    probes: Probes,
    actions: Actions,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Starts {
    default: Option<Line>,
    bootstrap: Option<Line>,
    join: Option<Line>,
    resume: Option<Line>,
    recover: Option<Line>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Probes {
    ready: Option<Spanned<RawStep>>,
    synced: Option<Spanned<RawStep>>,
    primary: Option<Spanned<RawStep>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Actions {
    admit: Option<Spanned<RawStep>>,
    remove: Option<Spanned<RawStep>>,
    handover: Option<Spanned<RawStep>>,
    before_stop: Option<Spanned<RawStep>>,
    backup: Option<Spanned<RawStep>>,
    restore: Option<Spanned<RawStep>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { tcp = 80 } or { run = [\"true\"] }")]
struct RawStep {
    run: Option<Line>,
    tcp: Option<NonZeroU16>,
    http: Option<NonZeroU16>,
    path: Option<Text>,
    send: Option<Text>,
    expect: Option<Text>,
}

struct Reader<'a> {
    text: &'a str,
    values: Vec<&'a str>,
    secrets: Vec<&'a str>,
}

pub(super) fn parse(text: &str) -> Result<Recipe, EngineError> {
    let text = &text.replace("\r\n", "\n");
    let mut reader = Reader { text, values: Vec::new(), secrets: Vec::new() };
    // A later format's keys must not hide that it is a later format.
    let format = reader.decode::<Head>()?.format;
    let format = format
        .ok_or_else(|| reader.at(0, 0, format!("begin the recipe with `format = {FORMAT}`")))?;
    let why =
        format!("this slotinit reads only `format = {FORMAT}`. A later one needs a later slotinit");
    reader.require(*format.get_ref() == FORMAT, format.span(), &why)?;
    let file: File = reader.decode()?;
    for (name, Variable { env, secret, .. }) in &file.values {
        let is_free = is_word(name.get_ref()) && !COMMON.contains(&name.get_ref().as_str());
        let why = "name the value by one word that slotinit does not use itself";
        reader.require(is_free && name.get_ref() != "command", name.span(), why)?;
        reader.require(is_word(env), name.span(), "`env` must be a variable's name")?;
        if *secret {
            reader.secrets.push(name.get_ref());
        } else {
            reader.values.push(name.get_ref());
        }
    }
    reader.recipe(&file)
}

impl Reader<'_> {
    fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, EngineError> {
        toml::from_str(self.text).map_err(|error| {
            let why: String = error.message().trim().chars().take(300).collect();
            self.at(error.span().unwrap_or_default().start, 0, why)
        })
    }

    /// The mistake is `further` lines below the one that has the byte at `offset`.
    fn at(&self, offset: usize, further: usize, why: impl Display) -> EngineError {
        let before = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        EngineError::Config(format!("line {}: {why}", before + further + 1))
    }

    fn require(&self, holds: bool, span: Range<usize>, why: &str) -> Result<(), EngineError> {
        if holds { Ok(()) } else { Err(self.at(span.start, 0, why)) }
    }

    fn template(
        &self,
        text: &Text,
        place: Place,
        has_member: bool,
    ) -> Result<Template, EngineError> {
        let fits = place == Place::Document || !text.get_ref().contains('\0');
        self.require(fits, text.span(), "take the NUL character out")?;
        let scope = Scope { place, values: &self.values, secrets: &self.secrets, has_member };
        Template::parse(text.get_ref(), &scope).map_err(|TemplateError { lines_before, cause }| {
            let written = self.text.get(text.span()).unwrap_or_default();
            // TOML drops a line break that follows the opening quotes.
            let dropped = usize::from(written.get(3..).is_some_and(|rest| rest.starts_with('\n')));
            let further = (lines_before + dropped).min(written.matches('\n').count());
            self.at(text.span().start, further, cause)
        })
    }

    fn words<'a>(&self, line: &'a Line) -> Result<impl Iterator<Item = &'a Text>, EngineError> {
        self.require(!line.get_ref().is_empty(), line.span(), "name a program to run")?;
        Ok(line.get_ref().iter())
    }

    fn start(&self, line: &Line) -> Result<Vec<Argument>, EngineError> {
        let argument = |text: &Text| match text.get_ref().replace(' ', "").as_str() {
            "{{command}}" => Ok(Argument::Command),
            _ => self.template(text, Place::Public, false).map(Argument::One),
        };
        self.words(line)?.map(argument).collect()
    }

    fn step(
        &self,
        raw: &Option<Spanned<RawStep>>,
        has_member: bool,
    ) -> Result<Option<Step>, EngineError> {
        let Some(raw) = raw else { return Ok(None) };
        let RawStep { run, tcp, http, path, send, expect } = raw.get_ref();
        let template = |text: &Text, place| self.template(text, place, has_member);
        let optional =
            |text: &Option<Text>, place| text.as_ref().map(|it| template(it, place)).transpose();
        let target = match (run, tcp, http) {
            (Some(line), None, None) if path.is_none() && send.is_none() => {
                let arguments = self.words(line)?.map(|text| template(text, Place::Public));
                Target::Run(arguments.collect::<Result<_, _>>()?)
            }
            (None, Some(port), None) if path.is_none() => Target::Tcp(port.get()),
            (None, None, Some(port)) => {
                if let Some(path) = path {
                    self.require(
                        path.get_ref().starts_with('/'),
                        path.span(),
                        "begin the path with /",
                    )?;
                }
                Target::Http(port.get(), optional(path, Place::Document)?)
            }
            _ => {
                let why = "give one of `run`, `tcp` and `http`. `path` goes with `http`, and `send` with a port";
                return Err(self.at(raw.span().start, 0, why));
            }
        };
        let send = optional(send, Place::Document)?;
        let expect = optional(expect, Place::Public)?;
        Ok(Some(Step { target, send, expect }))
    }

    fn options(&self, file: &File) -> Result<RegistryOptions, EngineError> {
        let together = file.together.as_ref().filter(|together| *together.get_ref());
        if let Some(together) = together {
            self.require(file.majority, together.span(), "`together` needs `majority = true`")?;
        }
        Ok(RegistryOptions {
            in_turn: !file.majority,
            majority: file.majority,
            together: together.is_some(),
            only_copies: file.only_copies,
            elects: file.probes.primary.is_some(),
        })
    }

    fn profile(&self, file: &File) -> Result<Profile, EngineError> {
        let checked = |text: &Option<Text>, fits: fn(&str) -> bool, why| match text {
            Some(text) if !fits(text.get_ref()) => Err(self.at(text.span().start, 0, why)),
            text => Ok(text.as_ref().map(|text| &*text.get_ref().clone().leak())),
        };
        let name = checked(&file.name, is_word, "make the name one word")?;
        let volume = checked(&file.volume, |path| path.starts_with('/'), "begin the path with /")?;
        let data =
            checked(&file.data, is_below, "give a path below the data folder, such as \"db/log\"")?;
        Ok(Profile {
            name: name.unwrap_or("recipe"),
            volume: volume.unwrap_or("/data"),
            user: file.user.clone().map(|user| &*user.leak()),
            cannot_have_witness: Some("each member of a recipe has the data. Remove it"),
            scheme: Scheme::Registry(self.options(file)?),
            forwarded: &[],
            stray_folders: &[""],
            stray_names: Vec::from_iter(data).leak(),
            command: |line| Some(line.to_vec()),
            is_query: |_| false,
        })
    }

    fn recipe(&self, file: &File) -> Result<Recipe, EngineError> {
        let File { start, probes, actions, .. } = file;
        let line = |line: Option<&Line>| match line.or(start.default.as_ref()) {
            Some(line) => self.start(line),
            None => Ok(vec![Argument::Command]),
        };
        line(None)?;
        let variable = |(name, text): (&Text, &Text)| {
            self.require(
                is_word(name.get_ref()),
                name.span(),
                "make the variable's name one word",
            )?;
            Ok((name.get_ref().clone(), self.template(text, Place::Variable, false)?))
        };
        let document = |(path, text): (&Text, &Text)| {
            let fits = is_below(path.get_ref().trim_start_matches('/'));
            self.require(fits, path.span(), "give the file a name, without . or .. in its path")?;
            Ok((
                self.template(path, Place::Public, false)?,
                self.template(text, Place::Document, false)?,
            ))
        };
        let signal = |text: &Text| match text.get_ref().parse::<Signal>() {
            Ok(Signal(0)) => Err(self.at(text.span().start, 0, "0 is no signal")),
            parsed => parsed.map_err(|why| self.at(text.span().start, 0, why)),
        };
        if let Some(handover) = &actions.handover {
            let why = "`handover` needs the probe `primary`";
            self.require(probes.primary.is_some(), handover.span(), why)?;
        }
        for step in [&actions.backup, &actions.restore].into_iter().flatten() {
            let is_paired = actions.backup.is_some() && actions.restore.is_some();
            let fits = is_paired && step.get_ref().run.is_some() && step.get_ref().expect.is_none();
            self.require(
                fits,
                step.span(),
                "give both `backup` and `restore`, each with only `run`",
            )?;
        }
        let no_probe = "say when a member serves: add `ready = { tcp = PORT }` under [probes]";
        Ok(Recipe {
            profile: self.profile(file)?,
            options: self.options(file)?,
            stop_signal: file.stop_signal.as_ref().map_or(Ok(Signal::TERM), signal)?,
            values: file
                .values
                .iter()
                .map(|(name, it)| (name.get_ref().clone(), it.clone()))
                .collect(),
            env: file.env.iter().map(variable).collect::<Result<_, EngineError>>()?,
            files: file.files.iter().map(document).collect::<Result<_, EngineError>>()?,
            bootstrap: line(start.bootstrap.as_ref())?,
            join: line(start.join.as_ref())?,
            resume: line(start.resume.as_ref())?,
            recover: start.recover.as_ref().map(|line| self.start(line)).transpose()?,
            synced: self.step(&probes.synced, false)?,
            primary: self.step(&probes.primary, false)?,
            admit: self.step(&actions.admit, true)?,
            remove: self.step(&actions.remove, true)?,
            handover: self.step(&actions.handover, true)?,
            before_stop: self.step(&actions.before_stop, false)?,
            backup: self.step(&actions.backup, false)?,
            restore: self.step(&actions.restore, false)?,
            ready: self.step(&probes.ready, false)?.ok_or(self.at(
                self.text.trim_end().len(),
                0,
                no_probe,
            ))?,
        })
    }
}

fn is_below(path: &str) -> bool {
    !path.is_empty()
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}
