//! The safety rules by name, so that tests can take out each in turn and see a promise break.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// A recovery needs every seat of the roster. A majority is not enough.
    WholeRoster,
    /// A recovery also needs the seats on those seats' rosters.
    RostersOfRosters,
    /// A recovery needs a promise from each seat, since a report alone may be stale.
    AwaitPromises,
    /// A promise adds the asker to the roster.
    PromiseJoinsRoster,
    /// A first start needs the seats that the empty seats have promised to.
    PromiseBelongs,
    /// Without slot numbers, the task count has no default.
    NoGuessedCount,
    /// The freshest copy leads.
    FreshestLeads,
    /// Epochs are the same only if their random ids are.
    EpochsById,
    /// An engine that may still run is evicted before its seat leaves the roster.
    EvictBeforeDrop,
    /// A joiner also evicts such an engine, before it takes clients.
    CopyEvictions,
    /// Evictions are lifted only when all of those engines are gone.
    PardonOnlyGone,
    /// Before a seat leaves the roster, the writes that it acknowledged are durable here.
    DurableBeforeDrop,
    /// A joiner takes clients only once the other members list it.
    ListedBeforeOpen,
    /// A joiner that is ahead of the live members waits.
    NoJoinWhileAhead,
    /// Data with writes that the live cluster lacks is set aside.
    SetAsideDiverged,
    /// A seat of another cluster is left alone.
    ForeignHalts,
    /// A peer that cannot be verified is not silence.
    StrangersBlock,

    /// A voter whose data is gone starts only as a new member.
    EmptyNeverVotes,
    /// An old copy of a voter's disk starts only as a new member.
    StaleNeverVotes,
    /// Empty members start only so few at a time that a majority needs those with data.
    OneNewcomer,
    /// An empty seat takes over a voter's number only while the synced members are a majority.
    MajorityBeforeReplace,
    /// A voter whose log was cut short does not make up a bare majority.
    TornNeverTips,
    /// Data that the engine cannot work from is replaced only while the others are a majority.
    MajorityBeforeRepair,

    /// A seat never follows a term below its promise.
    PromiseBinds,
    /// A seat follows a primary only if its own log is the beginning of that one's.
    MatchBeforeFollow,
    /// A new primary lets clients in only once a majority has an entry of its term.
    BarrierBeforeOpen,
    /// A seat that is being rewound or copied has no vote.
    CopyNeverVotes,
    /// Votes are counted by the newest list of voters in sight.
    NewestVoters,
    /// The voters change again only once a majority has the last change, and commits go by it.
    SettleBeforeChange,
    /// A primary commits alone only once a majority has saved that it does.
    WitnessKnowsFirst,
    /// Beside a witness, an election needs a voter that has every confirmed write.
    HolderElects,
    /// A standby is such a voter again only once it has confirmed a barrier.
    BarrierBeforeHolder,
    /// A fence ends the stream before it reads the position. Each driver keeps this rule and the
    /// next three, so only a fake can break them.
    #[cfg(test)]
    FenceEndsStream,
    /// A fence waits until the whole log has been applied.
    #[cfg(test)]
    FenceAwaitsReplay,
    /// An engine starts with no source.
    #[cfg(test)]
    StartsFenced,
    /// A primary counts only standbys that follow its own term.
    #[cfg(test)]
    NamesHaveTerm,

    /// A program has no first start on a local volume of a service that Swarm may have moved.
    UnusedVolumeHalts,
    /// A program has no first start while a refused task remembers it on another volume.
    RefusedTaskRemembers,
    /// A holder lets the tasks on other volumes answer before it starts the program.
    SettleBeforeStart,
    /// Of two holders on different volumes, the one with the lesser right stops.
    RivalStops,
    /// A program that has only just begun on an unused volume gives way to a used one.
    TrialYields,

    /// A holder that has not renewed in time freezes its engine.
    FreezeWhenOverdue,
    /// A renewal counts from its start, not from its answer.
    RenewalFromStart,
    /// A frozen holder thaws only by winning the next number.
    ThawByNumber,
    /// A contender's watch begins at the answer to its first reading, not at the question.
    WatchFromAnswer,
    /// A contender waits for the holder's TTL, whatever its own is.
    HoldersTtl,
    /// A taken kernel lock forbids a takeover.
    LockVetoes,
    /// A task that cannot see a local holder's lock does not replace that holder.
    BlindWaits,
    /// On GlusterFS, a takeover waits until the old host has given up on its writes.
    OutwaitLateWrites,
    /// On NFS, the files get new inodes first.
    RenewInodes,
    /// A holder that did not finish giving the files new inodes passes that duty on to the next.
    ExposureIsInherited,
}

#[cfg(test)]
thread_local! {
    pub static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    /// This is always true in the shipped binary, since only a test can take a rule out.
    pub fn holds(self) -> bool {
        #[cfg(test)]
        if BROKEN.get() == Some(self) {
            return false;
        }
        true
    }
}

/// Runs `test` with one rule taken out.
#[cfg(test)]
pub fn without<T>(rule: Rule, test: impl FnOnce() -> T) -> T {
    BROKEN.set(Some(rule));
    let outcome = test();
    BROKEN.set(None);
    outcome
}
