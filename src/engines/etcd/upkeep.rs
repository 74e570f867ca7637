//! The regular work of an open member, which is to look for alarms.

use super::api::{Api, Status};
use crate::core::report::Risk;
use crate::core::timing;
use crate::engines::support::upkeep::{Round, Upkeep};

pub(super) fn start(api: Api) -> Upkeep {
    Upkeep::start(move |_| {
        let mut api = api.clone();
        async move { Ok(Round { risks: risks(&api.status().await?), pause: timing::INVENTORY }) }
    })
}

/// A cluster at its quota stays ready, since only its clients can make room.
pub(super) fn risks(status: &Status) -> Vec<Risk> {
    if !status.errors.iter().any(|alarm| alarm.contains("NOSPACE")) {
        return Vec::new();
    }
    vec![Risk {
        code: "quota-full".into(),
        text: "etcd's database has reached its quota, and refuses new writes".into(),
        remedy: "Raise ETCD_QUOTA_BACKEND_BYTES if the keys need the room. Then run `etcdctl \
                     compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`"
            .into(),
    }]
}
