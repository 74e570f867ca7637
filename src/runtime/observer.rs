//! Watches one run of the engine, beside whatever step is in hand.

use std::future::pending;
use std::pin::Pin;

use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::background;
use crate::core::engine::{Members, Observation};
use crate::core::node::Event;
use crate::core::timing;
use crate::engines::{Observer, Running};
use crate::process::Exit;

type Look = Pin<Box<dyn Future<Output = (Box<dyn Observer>, Observation)>>>;

/// The default value watches no engine.
#[derive(Default)]
pub(super) struct Watch {
    exits: JoinSet<Exit>,
    /// A look has the observer for as long as it lasts.
    observer: Option<Box<dyn Observer>>,
    look: Option<Look>,
}

impl Watch {
    pub fn new(Running { processes, observer }: Running) -> Self {
        let mut exits = JoinSet::new();
        for process in processes {
            background::spawn_in(&mut exits, async move { process.wait().await });
        }
        Self { exits, observer: Some(observer), look: None }
    }

    pub fn begin_look(&mut self, members: Members) {
        let Some(mut observer) = self.observer.take() else { return };
        self.look = Some(Box::pin(async move {
            let seen = match timeout(timing::LOOK, observer.observe(&members)).await {
                Ok(Ok(seen)) => seen,
                Ok(Err(error)) => {
                    log::debug!("no view: {error}");
                    Observation::default()
                }
                Err(_) => Observation::default(),
            };
            (observer, seen)
        }));
    }

    /// Waits for the engine's end, or for the end of the look. Dropping the future loses neither.
    pub async fn next_event(&mut self) -> Event {
        let look = async {
            match &mut self.look {
                Some(look) => look.await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(Ok(exit)) = self.exits.join_next() => Event::EngineExited(exit),
            (observer, seen) = look => {
                self.look = None;
                self.observer = Some(observer);
                Event::Observed(seen)
            }
        }
    }
}
