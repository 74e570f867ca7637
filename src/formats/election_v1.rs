//! The election's part of a record and of a report, in format 1.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::record_v1::{Fields, fields_of, keep};
use crate::core::{RunId, SeatId, ballot, replication};

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ballot {
    term: u64,
    promised_to: Option<RunId>,
    voters: Voters,
    /// Each is a term and its end. A list needs no numbers as keys.
    terms: Vec<(u64, Option<u64>)>,
    copying: bool,
    #[serde(flatten)]
    unknown: Fields,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Voters {
    term: u64,
    edition: u64,
    seats: BTreeMap<SeatId, String>,
    founding: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    witness: Option<SeatId>,
    /// Without it, both data voters have every confirmed write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    only_holder: Option<SeatId>,
    /// That holder's commits wait for the other voter again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    regaining: bool,
    #[serde(flatten)]
    unknown: Fields,
}

impl Ballot {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<ballot::Ballot> for Ballot {
    fn from(ballot: ballot::Ballot) -> Self {
        let ballot::VoterList { term, edition, seats, is_founding, witness, holders, unknown } =
            ballot.voters;
        let (only_holder, regaining) = match holders {
            ballot::Holders::Both => (None, false),
            ballot::Holders::Only(seat) => (Some(seat), false),
            ballot::Holders::Regaining(seat) => (Some(seat), true),
        };
        let end = |(term, end)| (term, (end != ballot::TermEnds::OPEN).then_some(end));
        Self {
            term: ballot.term,
            promised_to: ballot.promised_to,
            voters: Voters {
                term,
                edition,
                seats,
                founding: is_founding,
                witness,
                only_holder,
                regaining,
                unknown: fields_of(unknown),
            },
            terms: ballot.terms.0.into_iter().map(end).collect(),
            copying: ballot.is_copying,
            unknown: fields_of(ballot.unknown),
        }
    }
}

impl From<Ballot> for ballot::Ballot {
    fn from(ballot: Ballot) -> Self {
        let Voters { term, edition, seats, founding, witness, only_holder, regaining, unknown } =
            ballot.voters;
        let holders = match only_holder {
            None => ballot::Holders::Both,
            Some(seat) if regaining => ballot::Holders::Regaining(seat),
            Some(seat) => ballot::Holders::Only(seat),
        };
        let end = |(term, end): (u64, Option<u64>)| (term, end.unwrap_or(ballot::TermEnds::OPEN));
        Self {
            term: ballot.term,
            promised_to: ballot.promised_to,
            voters: ballot::VoterList {
                term,
                edition,
                seats,
                is_founding: founding,
                witness,
                holders,
                unknown: keep(unknown),
            },
            terms: ballot::TermEnds(ballot.terms.into_iter().map(end).collect()),
            is_copying: ballot.copying,
            unknown: keep(ballot.unknown),
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Replica {
    standing: Standing,
    link: Option<Link>,
    heir: Option<SeatId>,
    has_served: bool,
}

impl Replica {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<replication::Replica> for Replica {
    fn from(replica: replication::Replica) -> Self {
        Self {
            standing: replica.standing.into(),
            link: replica.link.map(Into::into),
            heir: replica.heir,
            has_served: replica.has_served,
        }
    }
}

impl From<Replica> for replication::Replica {
    fn from(replica: Replica) -> Self {
        Self {
            standing: replica.standing.into(),
            link: replica.link.map(Into::into),
            heir: replica.heir,
            has_served: replica.has_served,
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Standing {
    Fenced {
        term: u64,
        offset: u64,
        surplus: u64,
    },
    Following {
        term: u64,
        goal: u64,
        confirms: bool,
    },
    Promoting {
        term: u64,
    },
    Primary {
        term: u64,
        confirmed: Option<u64>,
    },
    /// An unknown standing is read as this one, which neither votes nor is followed.
    #[default]
    #[serde(other)]
    Unfenced,
}

impl From<replication::Standing> for Standing {
    fn from(standing: replication::Standing) -> Self {
        use replication::Standing as Core;
        match standing {
            Core::Unfenced => Self::Unfenced,
            Core::Fenced(replication::LogEnd { position, surplus }) => {
                Self::Fenced { term: position.term, offset: position.offset, surplus }
            }
            Core::Following { term, goal, confirms } => Self::Following { term, goal, confirms },
            Core::Promoting { term } => Self::Promoting { term },
            Core::Primary { term, confirmed } => Self::Primary { term, confirmed },
        }
    }
}

impl From<Standing> for replication::Standing {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Unfenced => Self::Unfenced,
            Standing::Fenced { term, offset, surplus } => {
                let position = ballot::LogPosition { term, offset };
                Self::Fenced(replication::LogEnd { position, surplus })
            }
            Standing::Following { term, goal, confirms } => {
                Self::Following { term, goal, confirms }
            }
            Standing::Promoting { term } => Self::Promoting { term },
            Standing::Primary { term, confirmed } => Self::Primary { term, confirmed },
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Link {
    origin: String,
    offset: u64,
    streams: bool,
    current: bool,
    followers: BTreeSet<SeatId>,
    oldest: u64,
    needs_restart: bool,
    newest_major: u32,
    wanted: BTreeMap<String, u64>,
    limits: BTreeMap<String, u64>,
}

impl From<replication::Link> for Link {
    fn from(link: replication::Link) -> Self {
        Self {
            origin: link.origin,
            offset: link.offset,
            streams: link.streams,
            current: link.is_current,
            followers: link.followers,
            oldest: link.oldest,
            needs_restart: link.needs_restart,
            newest_major: link.newest_major,
            wanted: link.wanted,
            limits: link.limits,
        }
    }
}

impl From<Link> for replication::Link {
    fn from(link: Link) -> Self {
        Self {
            origin: link.origin,
            offset: link.offset,
            streams: link.streams,
            is_current: link.current,
            followers: link.followers,
            oldest: link.oldest,
            needs_restart: link.needs_restart,
            newest_major: link.newest_major,
            wanted: link.wanted,
            limits: link.limits,
        }
    }
}
