//! What `slotinit new`, `check` and `image` know of an engine, none of which runs it.

use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::catalog::BLUEPRINTS;

pub struct Blueprint {
    pub driver: &'static str,
    /// What people call a cluster of it.
    pub title: &'static str,
    pub dockerfile: &'static str,
    /// The names of the images that run it alone, without their owners and tags.
    pub images: &'static [&'static str],
    /// Where its volume can be mounted. The usual place comes first.
    pub volumes: &'static [&'static str],
    /// The variable that moves its data elsewhere.
    pub data_variable: Option<&'static str>,
    pub port: u16,
    pub primary_port: u16,
    /// Whether `SLOTINIT_FORWARD` must name the primary's port.
    pub needs_forward: bool,
    /// Whether a client that writes has to use the primary's port.
    pub writes_go_to_primary: bool,
    /// Says which port is for what. It follows a colon.
    pub ports: &'static str,
    /// The variable with the administrator's password, without `_FILE`.
    pub password: &'static str,
    /// The option that gives the password to a plain server, and that slotinit refuses.
    pub password_option: Option<&'static str>,
    /// The further variables of a new stack.
    pub defaults: &'static [(&'static str, &'static str)],
    /// Its other variables, by which a misspelt one is known.
    pub variables: &'static [&'static str],
    pub preview: Option<Preview>,
    /// How to move a plain server's data in, if `adopt` cannot.
    pub instead_of_adopt: Option<&'static str>,
}

/// Says which of a user's options a task will refuse or overrule. It gets each config file's path with
/// its place in the task, and the command's words.
type Preview = fn(&[(String, String)], &[String]) -> Vec<String>;

impl Blueprint {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        BLUEPRINTS.iter().copied()
    }

    pub fn named(driver: &str) -> Option<&'static Self> {
        Self::all().find(|it| it.driver.eq_ignore_ascii_case(driver))
    }

    pub fn parser() -> impl TypedValueParser<Value = &'static Self> {
        let names = PossibleValuesParser::new(Self::all().map(|it| it.driver));
        names.map(|name| Self::named(&name).expect("the parser takes only these"))
    }

    pub fn official_image(&self) -> Option<&'static str> {
        self.dockerfile.lines().find_map(|line| line.strip_prefix("ARG BASE="))
    }

    /// Whether a mount at `target` has the data. `moved_to` is the value of `data_variable`.
    pub fn has_data_at(&self, target: &str, moved_to: Option<&str>) -> bool {
        self.volumes.iter().any(|path| Path::new(path) == Path::new(target))
            || moved_to.is_some_and(|path| Path::new(path).starts_with(target))
    }
}
