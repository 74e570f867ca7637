//! Engines that say little more than whether they serve, so that slotinit keeps their list.
//!
//! Each member has a number, and a host name after it. A member with data just starts again, and
//! the engine's own rules keep its writes. An empty or stale seat starts only as one of the
//! founders, or once a member that served has admitted it, and then one at a time.

mod coordinator;
#[cfg(test)]
mod tests;

use super::{Protocol, ProtocolTraits};
use crate::core::registry::{Registry, RegistryChange};
use crate::core::rules::Rule;
use crate::core::seat::AsideCause;
use crate::core::{
    Data, Decision, Delay, EngineState, EngineView, Facts, Membership, Phase, Plan, Progress,
    Proposal, Reason, SeatId, SeatState, names, quorum, rejoin, voter_state,
};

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

impl Protocol for RegistryOptions {
    fn traits(&self) -> ProtocolTraits {
        ProtocolTraits {
            keeps_absent_members: true,
            engine_elects: self.elects,
            data_votes: true,
            keeps_registry: true,
            agents_elect: false,
        }
    }

    fn while_running(&self, facts: &Facts, phase: Phase, view: Option<&EngineView>) -> Decision {
        let me = facts.seat();
        if phase != Phase::Bootstrapping
            && let Some(cause) = why_not_a_member(facts, *self)
        {
            return Decision::now(Plan::StopEngine, cause.reason());
        }
        let quorate = view.filter(|view| view.quorum);
        let decision = match (quorate, phase) {
            (None, Phase::Bootstrapping) if !lost_a_founder(facts) => await_founders(facts, *self),
            (None, _) if quorum::forced_recovery_requested(facts) => {
                Decision::now(Plan::StopEngine, Reason::Stopping)
            }
            (None, _) => Decision::wait(why_no_quorum(facts, *self)),
            (Some(view), Phase::Serving) => {
                let (plan, delay) =
                    coordinator::change(facts, *self).unwrap_or((Plan::Serve, None));
                Decision { plan, reason: quorum::serving(facts, view), delay }
            }
            (Some(view), _) if view.progress == Progress::CatchingUp => {
                Decision::wait(Reason::CatchingUp)
            }
            (Some(_), Phase::Bootstrapping) => Decision::now(Plan::Open, Reason::Starting),
            (Some(_), Phase::Joining) => match first_founder(facts) {
                Some(leader) => Decision::wait(Reason::AwaitLeader { leader }),
                None => Decision::now(Plan::Open, Reason::CatchingUp),
            },
        };
        let mut membership = voter_state::update(facts, None);
        membership.take_registry(me.id, newest(facts, me).clone());
        if quorate.is_some() {
            // The recovery that the promise was for has not come about.
            membership.promise.take_if(|promise| promise.epoch > me.membership.history.number());
        }
        decision.after_saving(me, membership)
    }

    fn beside_live_cluster(&self, facts: &Facts, _: &SeatState) -> Decision {
        while_stopped(facts, *self)
    }

    /// A sponsor need not be live here, so both cases begin with the search for one.
    fn without_live_cluster(&self, facts: &Facts) -> Decision {
        while_stopped(facts, *self)
    }

    fn can_spare_me(&self, facts: &Facts) -> bool {
        // A primary that needs no majority has all that its replicas have.
        let other_leads = facts.leader().is_some_and(|(leader, _)| leader.id != facts.seat().id);
        (self.elects && !self.majority && other_leads) || quorum::others_are_a_majority(facts)
    }

    fn list_keeper<'a>(&self, facts: &Facts<'a>) -> Option<&'a SeatState> {
        self.working(facts)
    }

    fn is_stranded(&self, facts: &Facts, member: &SeatState) -> bool {
        let epoch = member.membership.history.current();
        let is_past = |id| epoch.is_some_and(|epoch| epoch.without.contains(&id));
        let members = member.membership.members().into_keys();
        let mut lost = members.filter(|id| facts.is_given_up(*id) && !is_past(*id));
        // Such an engine waits for every member's vote, unless those with data are a majority.
        let registry = &member.membership.voter_state.registry;
        let listed = facts.seats().filter(|seat| registry.number_of(seat.id).is_some());
        let served = listed.filter(|seat| seat.membership.voter_state.has_served).count();
        let needs_all = facts.policy.discounts_empty_votes && 2 * served <= registry.entries.len();
        lost.any(|id| self.in_turn || needs_all || is_second_to(id, member))
            || !missed_for_a_removal(facts, *self, member).is_empty()
    }

    /// An engine that needs a majority has no quorum unless that many members run.
    fn can_have_quorum(&self, facts: &Facts) -> bool {
        let me = facts.seat();
        let running = facts.peer_seats().filter(|seat| {
            seat.is_running()
                && seat.shares_epoch(me)
                && me.membership.roster.contains_key(&seat.id)
        });
        !self.majority || quorum::is_majority(running.count() + 1, me)
    }

    fn begin_epoch(&self, facts: &Facts, membership: &mut Membership, proposal: &Proposal) {
        let founder = facts.seat();
        let old = &membership.voter_state.registry;
        let mut others = proposal.seats.clone();
        // After the first start, an empty or stale seat is a newcomer, whatever it has been before.
        if !old.is_empty() {
            let stays = |seat: &&SeatState| !is_empty(seat) && !quorum::is_stale(facts, seat);
            others.retain(|id, _| facts.seats().filter(stays).any(|seat| seat.id == *id));
        }
        let registry = old.founded(founder.id, &founder.name, &others, self.together);
        membership.take_registry(founder.id, registry);
    }

    fn resumes_beside(&self, seat: SeatId, other: &SeatState) -> bool {
        other.is_live() || (other.is_running() && is_second_to(seat, other))
    }

    /// Say that three found together, and the founder dies before it opens. The other two serve, and
    /// later stop. The founder then returns to find nobody live, just as if nobody had ever served.
    /// It must not get a second bootstrap.
    fn may_be_established(&self, facts: &Facts, founder: &Membership) -> bool {
        others_have_served(facts, founder).any(|has_served| has_served != Some(false))
    }
}

/// The name of a new cluster's founder, until it opens. It may have a backup to load, which comes
/// before clients even if the founder dies halfway and must start again. Only an operator can give it up.
fn first_founder(facts: &Facts) -> Option<String> {
    let me = facts.seat();
    let mut members = facts.same_epoch_peers().chain([me]);
    let is_new = me.membership.history.0.len() == 1
        && !members.any(|seat| seat.membership.voter_state.has_served);
    let registry = &me.membership.voter_state.registry;
    let must_wait = facts.policy.may_import && is_new && registry.number_of(me.id) != Some(1);
    let founder = registry.entries.get(&1).filter(|_| must_wait)?;
    (facts.is_here(founder.seat) || !facts.is_given_up(founder.seat)).then(|| founder.name.clone())
}

/// The founder runs, and has no quorum yet.
fn await_founders(facts: &Facts, options: RegistryOptions) -> Decision {
    if !options.together || facts.live().next().is_some() {
        return Decision::wait(Reason::Starting);
    }
    if let Some(plan) = coordinator::fill_up(facts, options) {
        return Decision::now(plan, Reason::Starting);
    }
    let absent = quorum::absent_names(facts);
    if absent.is_empty() || !needs_every_entry(facts) {
        return Decision::wait(Reason::Starting);
    }
    let why = format!(
        "an empty member's vote counts only if all members vote. Run a task in the place of {}",
        absent.join(" and ")
    );
    Decision::wait(Reason::AwaitReady { why })
}

fn why_no_quorum(facts: &Facts, options: RegistryOptions) -> Reason {
    let me = facts.seat();
    let mut absent = quorum::absent_names(facts);
    // The engine still waits for the member whose entry a new seat has taken.
    let registry = &me.membership.voter_state.registry;
    if let Some(RegistryChange::Replace(number)) = registry.pending {
        absent.extend(registry.entries.get(&number).map(|entry| entry.name.clone()));
    }
    if options.majority && me.membership.roster.is_empty() && !absent.is_empty() {
        return Reason::NoMajority { absent };
    }
    let missed = missed_for_a_removal(facts, options, me);
    match quorum::no_majority(facts, me) {
        _ if !missed.is_empty() => Reason::NoMajority { absent: missed },
        Reason::NoMajority { absent } if absent.is_empty() || options.in_turn => {
            Reason::AwaitReady { why: "its probe fails".into() }
        }
        reason => reason,
    }
}

/// The engine may still count a member whose removal is pending. If it has no majority then, these
/// are the names of the listed members that cannot vote.
fn missed_for_a_removal(
    facts: &Facts,
    options: RegistryOptions,
    member: &SeatState,
) -> Vec<String> {
    let Membership { roster, voter_state, .. } = &member.membership;
    let is_pending = matches!(voter_state.registry.pending, Some(RegistryChange::Remove(_)));
    if !options.majority || !is_pending {
        return Vec::new();
    }
    let votes = |id: &SeatId| facts.seats().any(|it| it.id == *id && quorum::can_vote(facts, it));
    let (able, unable): (Vec<SeatId>, _) =
        roster.keys().copied().chain([member.id]).partition(votes);
    if able.len() > unable.len() + 1 {
        return Vec::new();
    }
    unable.into_iter().map(|id| quorum::name_of(facts, member, id)).collect()
}

fn while_stopped(facts: &Facts, options: RegistryOptions) -> Decision {
    let me = facts.seat();
    let sponsor = sponsor(facts, options);
    if let Some(reason) = sponsor.and_then(|sponsor| rejoin::mismatch(facts, sponsor)) {
        return Decision::halt(reason);
    }
    if me.data == Data::Unchecked {
        return Decision::now(Plan::Inspect(me.id), Reason::Inspecting);
    }
    let Some(sponsor) = sponsor else { return without_sponsor(facts, options) };
    if let Some(cause) = why_not_a_member(facts, options) {
        return cause.replace_seat();
    }
    let registry = newest(facts, sponsor);
    let Some(number) = registry.lasting_number_of(me.id) else {
        return Decision::wait(Reason::AwaitAdmission);
    };
    match registry.pending {
        // The engine has yet to be told of this member.
        Some(RegistryChange::Add(new) | RegistryChange::Replace(new)) if new == number => {
            Decision::wait(Reason::AwaitAdmission)
        }
        _ => start(facts, options, sponsor, Reason::Joining { live: names([sponsor]) }),
    }
}

fn without_sponsor(facts: &Facts, options: RegistryOptions) -> Decision {
    let me = facts.seat();
    let is_member = why_not_a_member(facts, options).is_none();
    let epoch_stands =
        !quorum::forced_recovery_requested(facts) && !quorum::is_superseded(facts, me);
    let decision = if is_unopened(me) && is_member && epoch_stands {
        Decision::now(Plan::Resume, Reason::Starting)
    } else {
        let decision = quorum::resume_or_recover(facts);
        match decision.plan {
            Plan::Resume if is_member => start(facts, options, me, decision.reason),
            Plan::Resume => Decision::wait(Reason::AwaitAdmission),
            _ => decision,
        }
    };
    // Only the absent members can tell whether this founder still owes its bootstrap.
    if decision.plan == Plan::Resume && is_founder_in_doubt(facts, options) {
        return Decision::after(Delay::Turn, Plan::Resume, Reason::Resuming);
    }
    decision
}

/// Gives one answer for each other member, which is `None` if that member is absent.
fn others_have_served(
    facts: &Facts,
    membership: &Membership,
) -> impl Iterator<Item = Option<bool>> {
    membership.roster.keys().map(|id| {
        let seat = facts.seats().find(|seat| seat.id == *id);
        seat.map(|seat| seat.membership.voter_state.has_served)
    })
}

/// The first founder, which has never opened, and cannot tell whether another member has.
fn is_founder_in_doubt(facts: &Facts, options: RegistryOptions) -> bool {
    let SeatState { id, membership, .. } = facts.seat();
    membership.voter_state.registry.number_of(*id) == Some(1)
        && membership.origin.is_none()
        && options.may_be_established(facts, membership)
        && !others_have_served(facts, membership).any(|has_served| has_served == Some(true))
}

/// Whether `first` is the only member that counts, and has given this seat an entry.
fn is_second_to(seat: SeatId, first: &SeatState) -> bool {
    let Membership { roster, voter_state, .. } = &first.membership;
    roster.is_empty() && voter_state.registry.number_of(seat).is_some() && first.id != seat
}

/// Whether this is a recovery whose election waits for a vote from each entry.
fn needs_every_entry(facts: &Facts) -> bool {
    let entries = &facts.seat().membership.voter_state.registry.entries;
    facts.policy.discounts_empty_votes && entries.values().any(|entry| !entry.counts)
}

/// The operator has given up on an absent seat without which this founding cannot go on.
fn lost_a_founder(facts: &Facts) -> bool {
    let mut others = facts.seat().membership.roster.keys();
    others.any(|id| facts.is_given_up(*id) && !facts.is_here(*id))
        && quorum::forced_recovery_requested(facts)
}

/// A seat beside which this one may start: one that is live, or founds together with it, or is
/// the only member and has admitted it, and so has no majority without it.
fn sponsor<'a>(facts: &Facts<'a>, options: RegistryOptions) -> Option<&'a SeatState> {
    let needs_me = |seat: &&SeatState| match seat.engine {
        EngineState::Stopped => false,
        EngineState::Running { phase: Phase::Bootstrapping, .. } => options.together,
        EngineState::Running { .. } => options.majority && is_second_to(facts.seat().id, seat),
    };
    facts.live().next().or_else(|| facts.seats().find(needs_me))
}

/// The registry of `member`'s epoch.
fn newest<'a>(facts: &Facts<'a>, member: &'a SeatState) -> &'a Registry {
    let same_epoch = facts.seats().filter(|seat| seat.shares_epoch(member));
    let registries = same_epoch.map(|seat| &seat.membership.voter_state.registry);
    // Of equal registries this takes the last. A member's own may have fields that a peer dropped.
    registries
        .chain([&member.membership.voter_state.registry])
        .max()
        .expect("there is one at least")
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
fn why_not_a_member(facts: &Facts, options: RegistryOptions) -> Option<AsideCause> {
    let me = facts.seat();
    let sponsor = sponsor(facts, options).unwrap_or(me);
    let registry = newest(facts, sponsor);
    let entry = registry.lasting_number_of(me.id).map(|number| &registry.entries[&number]);
    let was_recovered = options.together
        && entry.is_some_and(|entry| entry.counts)
        && me.membership.history.current().is_some()
        && me.membership.history.precedes(&sponsor.membership.history);
    if quorum::is_stale(facts, me) {
        Some(AsideCause::OldCopy)
    } else if me.data == Data::Lost && !me.is_running() {
        Some(AsideCause::Lost)
    } else if is_empty(me) {
        let goes_on = is_unopened(me) && me.shares_epoch(sponsor) && entry.is_some();
        let has_run = me.membership.voter_state.disk_generation > 0;
        (has_run && !goes_on && Rule::EmptyNeverVotes.holds()).then_some(AsideCause::Lost)
    } else if !me.shares_epoch(sponsor) && !was_recovered {
        Some(AsideCause::OtherCopy)
    } else if entry.is_none() {
        Some(AsideCause::Removed)
    } else {
        None
    }
}

/// Takes note of `sponsor`'s epoch and registry, and then starts when its turn has come.
fn start(facts: &Facts, options: RegistryOptions, sponsor: &SeatState, reason: Reason) -> Decision {
    let me = facts.seat();
    let mut membership = me.membership.clone();
    if !me.shares_epoch(sponsor) {
        membership.join(me.id, sponsor);
    }
    membership.take_registry(me.id, newest(facts, sponsor).clone());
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
            number(seat).is_some() && is_earlier && quorum::can_vote(facts, seat)
        }
    };
    match names(facts.same_epoch_peers().filter(goes_first)) {
        seats if seats.is_empty() => Decision::after(Delay::Notice, Plan::Resume, reason),
        seats => Decision::wait(Reason::AwaitTurn { seats }),
    }
}
