//! `slotinit completions SHELL`.

use clap::ValueEnum;
use clap_complete::aot::{Bash, Fish, Zsh, generate};

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

impl Shell {
    pub fn script(self, mut command: clap::Command) -> String {
        let (name, mut script) = (env!("CARGO_PKG_NAME"), Vec::new());
        match self {
            Self::Bash => generate(Bash, &mut command, name, &mut script),
            Self::Fish => generate(Fish, &mut command, name, &mut script),
            Self::Zsh => generate(Zsh, &mut command, name, &mut script),
        }
        String::from_utf8_lossy(&script).into_owned()
    }
}
