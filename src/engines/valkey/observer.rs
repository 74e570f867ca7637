//! Looks at a running server and its Sentinel.

use std::rc::Rc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::instance::Instance;
use crate::core::EngineView;
use crate::engines::{Members, Observation, Observer};
use crate::error::EngineError;

pub(super) type SharedInstance = Rc<Mutex<Option<Instance>>>;

/// This observer breaks the rule that observing changes nothing: it saves the term file, sets the
/// write gate and updates the Sentinel. So it shares the instance with the steps, behind a lock. A
/// handover holds the lock to its end and a stop takes the instance out, so that no observation can
/// reopen the gate in the middle of either. Meanwhile it repeats its last view, and does not wait.
pub(super) struct ValkeyObserver {
    instance: SharedInstance,
    last_view: Option<EngineView>,
}

impl ValkeyObserver {
    pub fn new(instance: SharedInstance) -> Self {
        Self { instance, last_view: None }
    }
}

#[async_trait(?Send)]
impl Observer for ValkeyObserver {
    async fn observe(&mut self, members: &Members) -> Result<Observation, EngineError> {
        if let Ok(mut locked) = self.instance.try_lock()
            && let Some(instance) = locked.as_mut()
        {
            // After an error the state is unknown, and no earlier view may be repeated.
            self.last_view = None;
            self.last_view = Some(instance.view(&members.seats).await?);
        }
        Ok(Observation { view: self.last_view.clone(), ..Observation::default() })
    }
}
