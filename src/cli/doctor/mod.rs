//! `slotinit doctor`: the usual mistakes, and how to mend each. It needs no running agent.

mod backups;
mod network;
mod volume;

use std::fmt;

use crate::api::local::{self, Request};
use crate::api::status::Status;
use crate::config::backup::BackupConfig;
use crate::config::companions::HookConfig;
use crate::config::page::PageConfig;
use crate::config::table::Values;
use crate::config::target::Target;
use crate::config::{self, Basics, Cluster, InvalidValue};
use crate::engines::{Kind, Mode, Profile};
use crate::error::FatalError;

/// `cargo install` does not read the checkout's `.cargo`, which links it statically.
pub const NOT_STATIC: Option<&str> = match cfg!(target_feature = "crt-static") {
    true => None,
    false => Some(
        "This binary is not static, so it runs only in an image that has this C library. \
         A release's binary is static, and so is that of `cargo build --release` in a clone",
    ),
};

#[derive(Default)]
pub struct Findings {
    lines: Vec<String>,
    pub faults: usize,
}

/// What is being examined.
struct DoctorInput {
    settings: Cluster,
    /// `None` for `single`.
    profile: Option<&'static Profile>,
    preview: Option<Result<String, InvalidValue>>,
    backups: Option<BackupConfig>,
    /// `None` if no agent answers here.
    status: Option<Status>,
}

impl Findings {
    fn fine(&mut self, text: impl fmt::Display) {
        self.lines.push(format!("ok       {text}"));
    }

    fn unknown(&mut self, text: impl fmt::Display) {
        self.lines.push(format!("unknown  {text}"));
    }

    /// The code is stable, for scripts.
    fn fault(&mut self, code: &str, text: impl fmt::Display) {
        self.lines.push(format!("FAULT    [{code}] {text}"));
        self.faults += 1;
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}."))
    }
}

pub async fn examine(values: &Values) -> Findings {
    let mut findings = Findings::default();
    findings.lines.extend(NOT_STATIC.map(|why| format!("note     {why}")));
    for warning in &values.warnings {
        findings.fault("setting", warning.trim_end_matches('.'));
    }
    let input = match read_input(values) {
        Ok(Some(input)) => input,
        Ok(None) => {
            findings.fine("The settings are valid. With no driver there is nothing more to check");
            return findings;
        }
        Err(failure) => {
            findings.fault("setting", failure);
            return findings;
        }
    };
    findings.fine("The settings are valid");
    match &input.preview {
        Some(Ok(preview)) => findings.fine(format!(
            "The recipe is valid:\n\n{preview}\nThat is for member 1 of 3, with no secret shown"
        )),
        Some(Err(why)) => findings.fault("setting", why),
        None => {}
    }
    let peers = network::examine(&input, &mut findings).await;
    volume::examine(&input, &peers, &mut findings).await;
    // The repository's client has a runtime of its own.
    std::thread::scope(|scope| {
        let (config, status) = (input.backups.as_ref(), input.status.as_ref());
        let findings = &mut findings;
        scope.spawn(move || backups::examine(config, status, findings));
    });
    match &input.status {
        Some(status) => examine_agents(status, &mut findings),
        None => findings.unknown("No agent runs here, so its state is not checked"),
    }
    findings
}

/// All is fine only if this task serves, or stands by for one that does.
fn examine_agents(status: &Status, findings: &mut Findings) {
    let sentence = |text: String| text.trim_end_matches('.').to_owned();
    if status.reason.is_at_rest() {
        findings.fine(format!("The agent says: {}", status.reason.text));
    } else {
        findings.fault("agent", sentence(status.reason.to_string()));
    }
    for member in status.members.iter().filter(|member| !member.this) {
        if let Some(reason) = member.reason.as_ref().filter(|reason| reason.needs_help()) {
            findings.fault("peer", sentence(format!("{}: {reason}", member.label())));
        }
    }
    for risk in status.risks() {
        findings.fault(&risk.code, sentence(format!("{}. {}", risk.text, risk.remedy)));
    }
}

fn read_input(values: &Values) -> Result<Option<DoctorInput>, FatalError> {
    Basics::read(values)?;
    HookConfig::read(values)?;
    values.get_line("READY", Target::parse)?;
    let mode = Mode::read(values)?;
    mode.refuse_idle_settings(values)?;
    let (settings, kind) = match mode {
        Mode::Plain => return Ok(None),
        Mode::Single => (Cluster::read_single(values, &config::host_name()?)?, None),
        Mode::Retired(words) => return Err(FatalError::Settings(words.into())),
        Mode::Member(kind) => {
            let mut settings = Cluster::read(values, &config::host_name()?)?;
            kind.profile().complete(&mut settings);
            (settings, Some(kind))
        }
    };
    PageConfig::read(values, &settings)?.map(|page| page.password()).transpose()?;
    let profile = kind.map(Kind::profile);
    let preview = kind.and_then(Kind::preview).map(|preview| preview.map_err(InvalidValue::new));
    let volume = settings.volume_or(profile.map(|profile| profile.volume));
    let backups = BackupConfig::read(values, &settings.name, Some(&volume))?;
    Ok(Some(DoctorInput {
        settings,
        profile,
        preview,
        backups,
        status: local::ask(&Request::Status).ok(),
    }))
}
