//! The capabilities that root needs here, which a hardened container may have dropped.

/// By Docker's name and the kernel's number.
type Capability = (&'static str, u32);

const CHOWN: Capability = ("CHOWN", 0);
const DAC_OVERRIDE: Capability = ("DAC_OVERRIDE", 1);
const FOWNER: Capability = ("FOWNER", 3);
const KILL: Capability = ("KILL", 5);
const SETGID: Capability = ("SETGID", 6);
const SETUID: Capability = ("SETUID", 7);

/// Without KILL, no stop signal and no freeze would reach another user's process.
pub const TO_RUN_AS_ANOTHER: &[Capability] = &[KILL, SETGID, SETUID];
/// That, and to keep files which belong to that user.
pub const TO_KEEP_A_VOLUME: &[Capability] = &[CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID];

/// The capabilities that the container has dropped, by Docker's names.
#[derive(Debug, thiserror::Error)]
#[error(
    "slotinit lacks capabilities that it needs to run the program as another user. Add \
     `cap_add: [{}]` to the service",
    .0.join(", ")
)]
pub struct MissingCapabilities(Vec<&'static str>);

/// Fails if the kernel says that one of them is lacking.
pub fn need(needed: &[Capability]) -> Result<(), MissingCapabilities> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let Some(mask) = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()) else {
        return Ok(());
    };
    let lacking = needed.iter().filter(|(_, number)| mask & (1 << number) == 0);
    let lacking: Vec<&str> = lacking.map(|(name, _)| *name).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(MissingCapabilities(lacking))
}
