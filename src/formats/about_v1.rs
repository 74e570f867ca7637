//! The field `about` of a report, and of a member in the status.

use serde::{Deserialize, Serialize};

use crate::core::about;
use crate::core::backup::Time;

encoded_as!(about::About => About);

/// A field that a later version leaves out must not make the whole report unreadable.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct About {
    host: String,
    container: Option<String>,
    slotinit_version: String,
    started: Time,
    settings: Option<String>,
    allows_unsafe: bool,
    free_bytes: Option<u64>,
    total_bytes: Option<u64>,
    shared_storage: Option<bool>,
    timeline: Option<String>,
}

impl From<about::About> for About {
    fn from(about: about::About) -> Self {
        Self {
            host: about.host,
            container: about.container,
            slotinit_version: about.slotinit_version,
            started: about.started,
            settings: about.settings,
            allows_unsafe: about.allows_unsafe,
            free_bytes: about.disk.map(|disk| disk.free_bytes),
            total_bytes: about.disk.map(|disk| disk.total_bytes),
            shared_storage: about.disk.map(|disk| disk.is_shared),
            timeline: about.timeline,
        }
    }
}

impl From<About> for about::About {
    fn from(about: About) -> Self {
        let disk = match (about.free_bytes, about.total_bytes, about.shared_storage) {
            (Some(free_bytes), Some(total_bytes), Some(is_shared)) => {
                Some(about::Disk { free_bytes, total_bytes, is_shared })
            }
            _ => None,
        };
        Self {
            host: about.host,
            container: about.container,
            slotinit_version: about.slotinit_version,
            started: about.started,
            settings: about.settings,
            allows_unsafe: about.allows_unsafe,
            disk,
            timeline: about.timeline,
        }
    }
}
