//! The settings of the status page.

use std::path::PathBuf;

use super::table::Values;
use super::{Cluster, InvalidValue, number, path, secret};
use crate::error::FatalError;

pub struct PageConfig {
    pub port: u16,
    password: Password,
}

/// It has no `Debug`, so that no password can reach a log.
enum Password {
    Given(String),
    InFile(PathBuf),
}

impl PageConfig {
    /// `None` if the page is off. It reads no file.
    pub fn read(values: &Values, settings: &Cluster) -> Result<Option<Self>, FatalError> {
        let port = values.get("PAGE_PORT", |text| {
            let (port, pairs) = (number(text, u16::MAX)?, &settings.forwarding.pairs);
            if pairs.iter().any(|pair| pair.target == port) {
                return Err(InvalidValue::PortOfProgram(port));
            }
            if port == settings.port || pairs.iter().any(|pair| pair.listen == port) {
                return Err(InvalidValue::PortTwice(port));
            }
            Ok(port)
        })?;
        let Some(port) = port else { return Ok(None) };
        let given = values.get_line("PAGE_PASSWORD", |text| Ok(text.to_owned()))?;
        let why = match (given, values.get("PAGE_PASSWORD_FILE", path)?) {
            (Some(text), None) => return Ok(Some(Self { port, password: Password::Given(text) })),
            (None, Some(file)) => return Ok(Some(Self { port, password: Password::InFile(file) })),
            (Some(_), Some(_)) => {
                "both SLOTINIT_PAGE_PASSWORD and SLOTINIT_PAGE_PASSWORD_FILE are set. Unset one"
            }
            (None, None) => {
                "SLOTINIT_PAGE_PORT: the page needs a password. Put one in a secret, and name that \
                 in SLOTINIT_PAGE_PASSWORD_FILE"
            }
        };
        Err(FatalError::Settings(why.into()))
    }

    pub fn password(&self) -> Result<String, FatalError> {
        let file = match &self.password {
            Password::Given(text) => return Ok(text.clone()),
            Password::InFile(file) => file,
        };
        let why = match secret::read_text(file) {
            Ok(text) if text.trim().is_empty() => "it is empty. Put a password in it".into(),
            Ok(text) => return Ok(text.trim().into()),
            Err(error) => format!("{error}. List the secret under the service's `secrets`"),
        };
        let file = file.display();
        Err(FatalError::Settings(format!("SLOTINIT_PAGE_PASSWORD_FILE: cannot use {file}: {why}")))
    }
}
