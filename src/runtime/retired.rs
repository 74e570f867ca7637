//! A driver that this release no longer has. The task only says how to move on.

use tokio::time::sleep;

use super::TaskContext;
use crate::core::timing;
use crate::process::Exit;

/// It opens no volume and never turns healthy, so a rolling update stops at this task.
pub async fn run(words: &str, task: &TaskContext) -> Exit {
    loop {
        log::error!("{words}");
        tokio::select! {
            () = task.supervisor.stop_requested() => return Exit(0),
            () = sleep(timing::REMIND) => {}
        }
    }
}
