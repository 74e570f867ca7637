//! Engines that say little more than whether they serve, so that slotinit keeps their list.
//!
//! Each member has a number, and a host name after it. A member with data just starts again, and
//! the engine's own rules keep its writes. An empty or stale seat starts only as one of the
//! founders, or once a member that served has admitted it, and then one at a time.

mod steward;
#[cfg(test)]
mod tests;

use super::registry::{Registry, RegistryChange};
use super::rules::Rule;
use super::{
    Data, Decision, Delay, EngineState, EngineView, Facts, Membership, Phase, Plan, Progress,
    Reason, SeatId, SeatState, join, names,
};
use super::{listed, voter_state};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegistryOptions {
    /// Members with data start one at a time too, each once the last serves.
    pub in_turn: bool,
    /// A member serves only while a majority runs, whatever it says itself.
    pub majority: bool,
    /// The founder cannot serve alone, so all start with it.
    pub together: bool,
    /// A member may hold data that no other has, so its slot alone is no ground to replace it.
    pub only_copies: bool,
    /// The engine chooses its primary.
    pub elects: bool,
}

pub(super) fn running(
    facts: &Facts,
    options: RegistryOptions,
    phase: Phase,
    view: Option<&EngineView>,
) -> Decision {
    let me = facts.seat();
    if let Some(why) = outcast(facts, options).filter(|_| phase != Phase::Bootstrapping) {
        return Decision::now(Plan::StopEngine, Reason::SettingAside { why });
    }
    let (quorate, absent) = (view.filter(|view| view.quorum), listed::absent_names(facts));
    let decision = match (quorate, phase) {
        (None, Phase::Bootstrapping) if !lost_a_founder(facts) => {
            let fills = options.together && facts.live().next().is_none();
            let plan = fills.then(|| steward::fill_up(facts)).flatten();
            let reason = match &absent[..] {
                [_, ..] if fills && plan.is_none() && needs_every_place(facts) => {
                    let why = format!(
                        "an empty member's vote counts only if all members vote. Run a task in the place of {}",
                        absent.join(" and ")
                    );
                    Reason::AwaitReady { why }
                }
                _ => Reason::Starting,
            };
            Decision::now(plan.unwrap_or(Plan::Wait), reason)
        }
        (None, _) if listed::is_ordered(facts) => Decision::now(Plan::StopEngine, Reason::Stopping),
        (None, _) => Decision::wait(match listed::no_majority(facts, me) {
            _ if options.majority && me.membership.roster.is_empty() && !absent.is_empty() => {
                Reason::NoMajority { absent }
            }
            Reason::NoMajority { absent } if absent.is_empty() || options.in_turn => {
                Reason::AwaitReady { why: "its probe fails".into() }
            }
            reason => reason,
        }),
        (Some(view), Phase::Serving) => {
            let (plan, delay) = steward::change(facts, options).unwrap_or((Plan::Serve, None));
            Decision { plan, reason: listed::serving(facts, view), delay }
        }
        (Some(view), _) if view.progress == Progress::CatchingUp => {
            Decision::wait(Reason::CatchingUp)
        }
        (Some(_), Phase::Bootstrapping) => Decision::now(Plan::Open, Reason::Starting),
        (Some(_), Phase::Joining) => Decision::now(Plan::Open, Reason::CatchingUp),
    };
    let mut noted = voter_state::update(facts, None);
    noted.take_registry(me.id, newest(facts, me).clone());
    if quorate.is_some() {
        // The recovery that it was for has not come about.
        noted.promise.take_if(|promise| promise.epoch > me.membership.history.number());
    }
    if noted == me.membership {
        decision
    } else {
        Decision::now(Plan::Save(noted), decision.reason)
    }
}

pub(super) fn stopped(facts: &Facts, options: RegistryOptions) -> Decision {
    let me = facts.seat();
    let host = host(facts, options);
    if let Some(reason) = host.and_then(|host| join::mismatch(facts, host)) {
        return Decision::halt(reason);
    }
    if me.data == Data::Unchecked {
        return Decision::now(Plan::Inspect(me.id), Reason::Inspecting);
    }
    let why = outcast(facts, options);
    let Some(host) = host else {
        let goes_on = !listed::is_ordered(facts) && !listed::is_superseded(facts, me);
        let decision = match listed::cold(facts) {
            _ if is_unopened(me) && why.is_none() && goes_on => {
                Decision::now(Plan::Resume, Reason::Starting)
            }
            Decision { plan: Plan::Resume, .. } if why.is_some() => {
                Decision::wait(Reason::AwaitAdmission)
            }
            Decision { plan: Plan::Resume, reason, .. } => start(facts, options, me, reason),
            decision => decision,
        };
        return match decision.plan {
            // Only the absent can tell whether this founder still owes its bootstrap.
            Plan::Resume if is_founder_in_doubt(facts) => {
                Decision::after(Delay::Turn, Plan::Resume, Reason::Resuming)
            }
            _ => decision,
        };
    };
    if let Some(why) = why {
        return Decision::now(Plan::ReplaceSeat, Reason::SettingAside { why });
    }
    let registry = newest(facts, host);
    match (registry.number_of(me.id), registry.pending) {
        (Some(mine), Some(RegistryChange::Add(told) | RegistryChange::Replace(told)))
            if mine == told =>
        {
            Decision::wait(Reason::AwaitAdmission)
        }
        (Some(_), _) => start(facts, options, host, Reason::Joining { live: names([host]) }),
        (None, _) => Decision::wait(Reason::AwaitAdmission),
    }
}

/// Whether this member and the others that run are a majority.
pub fn has_majority(facts: &Facts) -> bool {
    let me = facts.seat();
    let runs = |seat: &&SeatState| seat.is_running() && seat.shares_epoch(me);
    let others = &me.membership.roster;
    let running = facts.peer_seats().filter(runs).filter(|seat| others.contains_key(&seat.id));
    2 * (running.count() + 1) > others.len() + 1
}

/// Whether another member may have served. A founder that starts again then gets no bootstrap.
///
/// Say that three found together, and the founder dies before it opens. The other two serve, and
/// later stop. The founder then returns to find nobody live, just as if nobody had ever served.
pub fn may_be_established(facts: &Facts) -> bool {
    others_have_served(facts).any(|has_served| has_served != Some(false))
}

/// For each other member. `None` if it is absent.
fn others_have_served(facts: &Facts) -> impl Iterator<Item = Option<bool>> {
    facts.seat().membership.roster.keys().map(|id| {
        let seat = facts.seats().find(|seat| seat.id == *id);
        seat.map(|seat| seat.membership.voter_state.has_served)
    })
}

/// The first founder, which has never opened, and cannot tell whether another member has.
fn is_founder_in_doubt(facts: &Facts) -> bool {
    let SeatState { id, membership, .. } = facts.seat();
    membership.voter_state.registry.number_of(*id) == Some(1)
        && membership.origin.is_none()
        && may_be_established(facts)
        && !others_have_served(facts).any(|has_served| has_served == Some(true))
}

/// Whether `first` is the only member that counts, and has given this seat a place.
pub fn is_second_to(seat: SeatId, first: &SeatState) -> bool {
    let Membership { roster, voter_state, .. } = &first.membership;
    roster.is_empty() && voter_state.registry.number_of(seat).is_some() && first.id != seat
}

/// Whether `member` may wait for a seat that was given up, although it has a majority.
pub(super) fn is_stranded(facts: &Facts, member: &SeatState) -> bool {
    let Membership { history, .. } = &member.membership;
    let is_past = |id| history.current().is_some_and(|epoch| epoch.without.contains(&id));
    let members = member.membership.members().into_keys();
    let mut lost = members.filter(|id| facts.is_given_up(*id) && !is_past(*id));
    facts.policy.options().is_some_and(|it| lost.any(|id| it.in_turn || is_second_to(id, member)))
}

/// Whether this is a recovery whose election waits for a vote from each place.
fn needs_every_place(facts: &Facts) -> bool {
    let entries = &facts.seat().membership.voter_state.registry.entries;
    facts.policy.discounts_empty_votes && entries.values().any(|place| !place.counts)
}

/// The operator has given up on an absent seat without which this founding cannot go on.
fn lost_a_founder(facts: &Facts) -> bool {
    let mut others = facts.seat().membership.roster.keys();
    others.any(|id| facts.is_given_up(*id) && !facts.is_here(*id)) && listed::is_ordered(facts)
}

/// A seat beside which this one may start: one that is live, or founds together with it, or is
/// the only member and has admitted it, and so has no majority without it.
fn host<'a>(facts: &Facts<'a>, options: RegistryOptions) -> Option<&'a SeatState> {
    let needs_me = |seat: &&SeatState| match seat.engine {
        EngineState::Stopped => false,
        EngineState::Running { phase: Phase::Bootstrapping, .. } => options.together,
        EngineState::Running { .. } => options.majority && is_second_to(facts.seat().id, seat),
    };
    facts.live().next().or_else(|| facts.seats().find(needs_me))
}

/// The register of `member`'s epoch.
fn newest<'a>(facts: &Facts<'a>, member: &'a SeatState) -> &'a Registry {
    let fellows = facts.seats().filter(|seat| seat.shares_epoch(member));
    let registers = fellows.map(|seat| &seat.membership.voter_state.registry);
    registers.max().unwrap_or(&member.membership.voter_state.registry)
}

fn is_empty(seat: &SeatState) -> bool {
    !seat.is_running() && seat.data.is_empty()
}

/// One of the first founders, whose engine has not written anything yet.
fn is_unopened(seat: &SeatState) -> bool {
    is_empty(seat)
        && seat.membership.history.current().is_some()
        && seat.membership.origin.is_none()
}

/// Why this seat cannot start as the member that it was.
fn outcast(facts: &Facts, options: RegistryOptions) -> Option<&'static str> {
    let me = facts.seat();
    let host = host(facts, options).unwrap_or(me);
    let registry = newest(facts, host);
    let place = registry.number_of(me.id).map(|number| &registry.entries[&number]);
    let was_recovered = options.together
        && place.is_some_and(|place| place.counts)
        && me.membership.history.current().is_some()
        && me.membership.history.precedes(&host.membership.history);
    match me.data {
        _ if listed::is_stale(facts, me) => Some(listed::OLD_COPY),
        Data::Lost if !me.is_running() => Some("its data is gone"),
        _ if is_empty(me) => {
            let goes_on = is_unopened(me) && me.shares_epoch(host) && place.is_some();
            let has_run =
                me.membership.voter_state.disk_generation > 0 && Rule::EmptyNeverVotes.holds();
            (has_run && !goes_on).then_some("its data is gone")
        }
        _ if !me.shares_epoch(host) && !was_recovered => Some(listed::OTHER_COPY),
        _ => place.is_none().then_some("the cluster has gone on without this member"),
    }
}

/// Takes note of `host`'s epoch and register, and then starts when its turn has come.
fn start(facts: &Facts, options: RegistryOptions, host: &SeatState, reason: Reason) -> Decision {
    let me = facts.seat();
    let mut membership = me.membership.clone();
    if !me.shares_epoch(host) {
        membership.join(me.id, host);
    }
    membership.take_registry(me.id, newest(facts, host).clone());
    if membership != me.membership {
        return Decision::now(Plan::Save(membership), reason);
    }
    if !options.in_turn {
        return Decision::now(Plan::Resume, reason);
    }
    let number = |seat: &SeatState| membership.voter_state.registry.number_of(seat.id);
    let goes_first = |seat: &&SeatState| match seat.engine {
        EngineState::Running { phase, .. } => phase != Phase::Serving,
        EngineState::Stopped => {
            let is_earlier = number(seat) < number(me) || is_empty(me);
            number(seat).is_some() && is_earlier && listed::can_vote(facts, seat)
        }
    };
    match names(facts.fellows().filter(goes_first)) {
        seats if seats.is_empty() => Decision::after(Delay::Notice, Plan::Resume, reason),
        seats => Decision::wait(Reason::AwaitTurn { seats }),
    }
}
