//! `slotinit image ENGINE`: a context for `docker build`, with the engine's Dockerfile and this binary.

use std::io::{self, IsTerminal};

use clap::Args;

use super::doctor::NOT_STATIC;
use crate::engines::Blueprint;
use crate::error::FatalError;

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = Blueprint::parser(), ignore_case = true)]
    engine: &'static Blueprint,
    /// The image to add slotinit to [default: the engine's official one]
    #[arg(long, value_name = "IMAGE")]
    base: Option<String>,
}

pub fn run(Options { engine, base }: &Options) -> Result<(), FatalError> {
    let usage = |why: &str| Err(FatalError::Usage(why.into()));
    let Some(base) = base.as_deref().map(str::trim).or(engine.official_image()) else {
        return usage("this engine has no default base. Name its official image with --base");
    };
    if base.is_empty() || !base.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        return usage("--base: give an image's name, such as NAME:TAG");
    }
    if io::stdout().is_terminal() {
        return usage("this prints an archive. Add `| docker build --tag IMAGE -`");
    }
    let line = |line: &str| match line.strip_prefix("COPY --from=slotinit/slotinit /") {
        Some(rest) => format!("COPY {rest}\n"),
        None if line.starts_with("ARG BASE") => format!("ARG BASE={base}\n"),
        None => format!("{line}\n"),
    };
    let mut dockerfile: String = engine.dockerfile.lines().map(line).collect();
    if let Some(why) = NOT_STATIC {
        // If the base lacks that library, the build fails rather than each task.
        dockerfile += &format!("# {why}.\nRUN [\"slotinit\", \"--version\"]\n");
    }
    write_archive(&dockerfile).map_err(FatalError::internal("write the archive"))
}

fn write_archive(dockerfile: &str) -> io::Result<()> {
    let binary = std::fs::read("/proc/self/exe")?;
    let mut archive = tar::Builder::new(io::stdout().lock());
    for (name, mode, bytes) in
        [("Dockerfile", 0o644, dockerfile.as_bytes()), ("slotinit", 0o755, &binary)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(mode);
        archive.append_data(&mut header, name, bytes)?;
    }
    io::Write::flush(&mut archive.into_inner()?)
}
