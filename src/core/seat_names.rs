//! How a reason names a seat, and how a command finds that seat again.
//!
//! A wiped disk gets its old name again, so two seats can share one. Their ids then tell them apart.

use std::collections::BTreeMap;

use super::commands::Refusal;
use super::{Facts, SeatId, SeatState};

/// The seats that are here, and those that they list.
fn known(facts: &Facts) -> BTreeMap<SeatId, String> {
    let mut known: BTreeMap<SeatId, String> =
        facts.seats().flat_map(SeatState::known_members).collect();
    known.extend(facts.seats().map(|seat| (seat.id, seat.name.clone())));
    known
}

/// The words that mean this seat, and no other, in a command.
pub(super) fn unique(facts: &Facts, id: SeatId, name: &str) -> String {
    let is_shared =
        known(facts).iter().any(|(other, it)| *other != id && it.eq_ignore_ascii_case(name));
    if is_shared { format!("{name}@{id}") } else { name.into() }
}

pub(super) fn unique_each<'a>(
    facts: &Facts,
    seats: impl IntoIterator<Item = &'a SeatState>,
) -> Vec<String> {
    let mut names: Vec<String> =
        seats.into_iter().map(|seat| unique(facts, seat.id, &seat.name)).collect();
    names.sort();
    names
}

/// Takes `NAME`, `ID` or `NAME@ID`. A plain name means the absent seat before the present one.
pub(super) fn resolve(facts: &Facts, text: &str) -> Result<SeatId, Refusal> {
    let known = known(facts);
    let fits = |id: &SeatId| {
        let name = &known[id];
        [name.clone(), id.to_string(), format!("{name}@{id}")]
            .iter()
            .any(|form| form.eq_ignore_ascii_case(text))
    };
    let matches: Vec<SeatId> = known.keys().copied().filter(fits).collect();
    let is_absent = |id: &SeatId| facts.seats().all(|seat| seat.id != *id);
    let absent: Vec<SeatId> = matches.iter().copied().filter(is_absent).collect();
    if let ([id], _) | ([], [id]) = (&absent[..], &matches[..]) {
        return Ok(*id);
    }
    let name = text.to_owned();
    let known =
        known.iter().map(|(id, name)| format!("{name}@{id}")).collect::<Vec<_>>().join(", ");
    Err(if matches.is_empty() {
        Refusal::UnknownName { name, known }
    } else {
        Refusal::AmbiguousName { name, known }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::protocol::samples::{newcomer, voter};
    use crate::core::{Policy, Scheme};

    #[test]
    fn each_printed_name_leads_back_to_its_seat() {
        // Seat 4 is here, under the name of the absent seat 3. Seat 5 is absent, like its namesake 2.
        let (mut me, namesake) = (voter(1), newcomer(4, 3));
        me.seats[0].membership.enter(SeatId(5), Some("DB-2"));
        let (peers, policy) = (&[&namesake], Policy::new(Scheme::Election));
        let facts = Facts { me: &me, peers, unverified_peers: &[], unresolved: &[], policy };
        assert_eq!(known(&facts).len(), 5);
        for (id, name) in known(&facts) {
            assert_eq!(resolve(&facts, &unique(&facts, id, &name)), Ok(id));
        }
        assert_eq!(unique(&facts, SeatId(1), "db-1"), "db-1");
    }
}
