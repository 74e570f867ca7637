//! Keeps what a task tells people about itself up to date.

use tokio::sync::watch;
use tokio::time::sleep;

use crate::background;
use crate::config::Identity;
use crate::core::about::{About, Disk};
use crate::core::timeline::EventKind;
use crate::core::timing;
use crate::engines::variables;
use crate::storage::Volume;
use crate::{backup, journal, ticks};

pub(super) struct Introduction {
    lasting: About,
    disk: watch::Sender<Option<Disk>>,
}

impl Introduction {
    pub fn new(identity: &Identity, settings: Option<String>) -> Self {
        journal::set_member(&identity.name);
        journal::note(EventKind::Start, "started");
        let lasting = About {
            host: identity.host.clone(),
            container: identity.container.clone(),
            slotinit_version: env!("CARGO_PKG_VERSION").into(),
            started: backup::now(),
            settings,
            allows_unsafe: variables::allow_unsafe(),
            ..About::default()
        };
        Self { lasting, disk: watch::Sender::default() }
    }

    pub fn keep_measuring(&self, volume: &Volume) {
        let (disk, volume) = (self.disk.clone(), volume.clone());
        background::spawn(async move {
            loop {
                disk.send_replace(volume.disk().await.ok());
                sleep(ticks::until_tick(timing::INVENTORY)).await;
            }
        });
    }

    pub fn about(&self) -> About {
        let timeline = Some(journal::read().stamp.clone());
        About { disk: *self.disk.borrow(), timeline, ..self.lasting.clone() }
    }
}
