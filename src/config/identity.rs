//! Which service and slot this task is.

use super::InvalidValue;
use super::table::Values;
use crate::core::{LONGEST_NAME, Slot};
use crate::error::FatalError;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// On Swarm.
    pub service: Option<String>,
    /// The StatefulSet, on Kubernetes.
    pub set: Option<String>,
    pub slot: Option<Slot>,
    /// The name for a new seat.
    pub name: String,
    /// What people call the machine.
    pub host: String,
    /// On Swarm, the container has the task's name.
    pub container: Option<String>,
}

impl Identity {
    pub(super) fn read(values: &Values, host_name: &str) -> Result<Self, FatalError> {
        let (service, task_slot) = values.get("TASK", task)?.unzip();
        let slot = values.get("SLOT", slot)?.or(task_slot);
        let pod = if values.in_kubernetes && slot.is_none() { pod(host_name) } else { None };
        let (set, pod_slot) = pod.unzip();
        let name = match values.get("NAME", seat_name)? {
            Some(name) => name,
            None => seat_name(host_name).map_err(|why| {
                FatalError::Settings(format!(
                    "the host name {host_name:?} cannot name a seat. Set SLOTINIT_NAME, and {why}"
                ))
            })?,
        };
        let text = |text: &str| Ok(text.chars().take(2 * LONGEST_NAME).collect());
        let host = values.get("HOST", text)?.unwrap_or_else(|| host_name.into());
        let container = values.get("TASK", text)?;
        Ok(Self { service, set, slot: slot.or(pod_slot), name, host, container })
    }
}

/// Swarm names a task `<service>.<slot or node id>.<task id>`.
fn task(text: &str) -> Result<(String, Slot), InvalidValue> {
    match text.rsplitn(3, '.').collect::<Vec<_>>()[..] {
        [id, number, service] if !id.is_empty() && !service.is_empty() => {
            Ok((service.to_owned(), slot(number)?))
        }
        _ => Err(InvalidValue::NotATaskName),
    }
}

/// A StatefulSet names a pod `<set>-<ordinal>`, from 0. Other pods end in five random characters.
fn pod(host_name: &str) -> Option<(String, Slot)> {
    let (set, ordinal) = host_name.split('.').next()?.rsplit_once('-')?;
    if ordinal.len() >= 5 {
        return None;
    }
    let number: u32 = ordinal.parse().ok()?;
    Some((set.to_owned(), Slot::Number(number + 1)))
}

fn slot(text: &str) -> Result<Slot, InvalidValue> {
    const NODE_ID_LENGTH: usize = 25;
    match text.parse() {
        Ok(number) if number > 0 => Ok(Slot::Number(number)),
        _ if text.len() == NODE_ID_LENGTH && text.chars().all(|c| c.is_ascii_alphanumeric()) => {
            Ok(Slot::Node(text.to_ascii_lowercase()))
        }
        _ => Err(InvalidValue::NotASlot),
    }
}

/// The name becomes a folder's name and a word in commands.
fn seat_name(text: &str) -> Result<String, InvalidValue> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if plain && text.len() <= LONGEST_NAME && text.starts_with(|c: char| c.is_ascii_alphanumeric())
    {
        Ok(text.to_owned())
    } else {
        Err(InvalidValue::NotASeatName)
    }
}
