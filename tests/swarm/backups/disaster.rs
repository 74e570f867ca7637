//! Every disk is lost, and the repository is all that is left.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Kind, Protected, await_first_test, destroy, metric};
use crate::common::{throughout, until};
use crate::conformance::Engine;

impl Protected {
    /// What the client's script finds in each member. Only the definitions of a broker are restored.
    pub(super) fn copies(&self) -> Vec<BTreeSet<String>> {
        let word = if self.engine.image == "rabbitmq" { "quorum_queues" } else { "keys" };
        let copy = |task| self.client(&task, word).out.lines().map(Into::into).collect();
        self.tasks().into_iter().map(copy).collect()
    }

    pub(super) fn await_members_with(&self, keys: &BTreeSet<String>) {
        assert!(!keys.is_empty());
        self.await_synced(3);
        until("each member has what was backed up", || {
            self.copies().iter().all(|copy| copy.is_superset(keys))
        });
    }
}

pub fn all_disks_lost(engine: Engine, kind: Kind) {
    let cluster = Protected::running(engine, kind);
    cluster.await_writes();
    assert_ne!(cluster.keeper(), cluster.primary());
    let mut safe = cluster.acknowledged();
    if engine.image == "rabbitmq" {
        safe = ["writes".into()].into();
    }
    if metric(&cluster, "has_log") == Some(1) {
        throughout(15, "the log is shipped", || metric(&cluster, "failing") == Some(0));
    } else {
        cluster.await_copies();
        assert!(cluster.slotinit(&cluster.keeper(), "backup").ok().contains("took the backup"));
    }
    // A writer would make the queue again.
    cluster.remove_writers();
    destroy(&cluster);

    for node in cluster.numbers() {
        let said = cluster.await_reason(node, "backups-exist");
        assert!(said.contains("slotinit restore") && said.contains("slotinit bootstrap"), "{said}");
    }
    let task = cluster.task_on(2);
    cluster.slotinit(&task, "restore").fails(1, "--yes");
    assert!(cluster.slotinit(&task, "restore --yes").ok().contains("restored the data of"));
    cluster.await_members_with(&safe);

    cluster.deploy(cluster.repository.added_to(json!({})));
    cluster.await_writes();
    until("the new cluster has a backup", || {
        cluster.listing()["backups"].as_array().unwrap().len() > 1
    });
    await_first_test(&cluster);
    cluster.assert_no_secret_was_shown();
}

/// First a cluster with a repository of its own copies another's, and then it restores its own.
pub fn unasked(engine: Engine) {
    let cluster = Protected::running(engine, Kind::Folder);
    let safe = cluster.acknowledged();
    cluster.await_copies();
    cluster.slotinit(&cluster.primary(), "backup").ok();
    cluster.remove_stack();
    cluster.numbers().for_each(|node| cluster.wipe(node));
    let objects = || {
        crate::common::sh(r#"find "$1/$2" | sort"#, &[&cluster.repository.folder, &engine.service])
    };
    let original = objects();

    std::fs::create_dir(cluster.repository.folder.join("staging")).unwrap();
    cluster.deploy(cluster.repository.added_to(json!({"environment": {
        "SLOTINIT_BACKUP": "/backups/staging", "SLOTINIT_RESTORE": "latest",
        "SLOTINIT_RESTORE_FROM": format!("/backups/{}", engine.service),
    }})));
    cluster.await_members_with(&safe);
    cluster.await_writes();
    let later: BTreeSet<String> = cluster.copies().remove(0);
    cluster.await_members_with(&later);
    cluster.slotinit(&cluster.primary(), "backup").ok();
    assert!(later.len() > safe.len() && objects() == original);

    destroy(&cluster);
    assert!(cluster.await_reason(1, "restoring").contains("no sign of life"));
    throughout(100, "it waits, since the old cluster may be alive", || {
        cluster.tasks().iter().all(|task| task.get("/ready").is_none_or(|(code, _)| code != 200))
    });
    cluster.await_members_with(&later);
}
