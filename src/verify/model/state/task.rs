//! Runs one task of the model: gives its node the peers' reports, and carries out its steps.

use std::time::Duration;

use super::{Deed, State};
use crate::core::node;
use crate::core::notice::Notice;
use crate::core::report::Report;
use crate::core::timer::{Timer, Timers};
use crate::core::turn::Pace;
use crate::core::{Delay, Explanation};
use crate::verify::model;
use crate::verify::world::{AnyReport, Peers, has_effect};

/// Timers under which no wait takes any time, and nothing lapses or hangs.
struct NoWaits;

impl Timers for NoWaits {
    fn restart(&mut self, _: Timer) {}

    fn cancel(&mut self, _: &Timer) {}

    fn age(&self, timer: &Timer) -> Option<Duration> {
        Some(match timer {
            // These two would only restart an engine without end.
            Timer::Delay(Delay::Connect | Delay::Hang) => Duration::ZERO,
            Timer::Delay(_) | Timer::BackOff | Timer::Scanned(_) | Timer::Started => Duration::MAX,
            // That is long enough to have heard the peers, and too short to end a program's trial.
            Timer::Holding(_) | Timer::Healthy => Duration::from_secs(60),
            _ => Duration::ZERO,
        })
    }
}

impl State {
    /// Runs the task until it has carried out a plan that others could notice. `None` if it changes
    /// nothing.
    pub fn task_step(&mut self, host: usize, log: &mut Vec<Deed>) -> Option<()> {
        self.world.tasks[host].as_ref()?;
        let before = self.world.clone();
        self.run_plan(host, usize::MAX, log);
        self.simplify();
        (self.world != before).then_some(())
    }

    /// The task crashes in the middle of a plan, after this many steps with an effect. `None` if the
    /// plan has no further one.
    pub fn crash_within_plan(
        &mut self,
        host: usize,
        steps: usize,
        log: &mut Vec<Deed>,
    ) -> Option<()> {
        self.world.tasks[host].as_ref()?;
        (self.run_plan(host, steps, log) > steps).then(|| self.kill(host))?;
        self.simplify();
        Some(())
    }

    /// Returns the number of steps with an effect that the task came to. Only `most` are carried out.
    fn run_plan(&mut self, host: usize, most: usize, log: &mut Vec<Deed>) -> usize {
        let peers = self.peers(host);
        loop {
            let has_ended = self.world.has_unnoticed_exit(host);
            let event = if has_ended {
                node::Event::EngineExited(self.world.exit_of(host))
            } else {
                node::Event::Tick
            };
            let before = self.world.task(host).node.clone();
            let (effects, goes_on) = self.round(host, event, &peers, most, log);
            // Without waits, a node can ask for the same round for ever.
            if effects > 0 || !goes_on || self.world.task(host).node == before {
                return effects;
            }
        }
    }

    /// Gives the node `event`, and all that follows from it. Returns the number of steps with an
    /// effect, and whether the node wants its next round at once.
    pub(super) fn round(
        &mut self,
        host: usize,
        mut event: node::Event,
        peers: &Peers,
        most: usize,
        log: &mut Vec<Deed>,
    ) -> (usize, bool) {
        let mut effects = 0;
        loop {
            let actions = self.world.deliver(host, event, peers, &mut NoWaits);
            for notice in actions.notices {
                if let Notice::Reason(reason) = notice {
                    log.push(Deed::Reason(host, reason));
                }
            }
            log.extend(actions.reply.map(|reply| Deed::Reply(host, reply)));
            if actions.end.is_some() {
                self.kill(host);
                return (effects, false);
            }
            event = match (actions.step, actions.observe) {
                (Some(step), _) => {
                    if has_effect(&step) {
                        effects += 1;
                        assert!(effects <= model::MOST_STEPS, "{}", model::tell(log));
                        if effects > most {
                            return (effects, false);
                        }
                        log.push(Deed::Step(host, step.clone()));
                    }
                    node::Event::StepDone(self.world.perform(host, step))
                }
                (None, Some(members)) => node::Event::Observed(self.world.observe(host, &members)),
                (None, None) => return (effects, actions.pace == Pace::AtOnce),
            };
        }
    }

    /// The other hosts with a task that this one can reach, and can verify unless `are_strangers`.
    pub(super) fn near(&self, host: usize, are_strangers: bool) -> impl Iterator<Item = usize> {
        self.hosts().filter(move |other| {
            *other != host
                && self.world.tasks[*other].is_some()
                && self.world.hosts[*other].side == self.world.hosts[host].side
                && (self.places[*other].has_other_secret != self.places[host].has_other_secret)
                    == are_strangers
        })
    }

    pub(super) fn peers(&self, host: usize) -> Peers {
        let report = |other: usize| self.world.task(other).report(Explanation::default());
        let reports: Vec<AnyReport> = if let Some(tasks) = &self.places[host].stale {
            let AnyReport::Member(own) = report(host) else { return Peers::none() };
            tasks
                .iter()
                .map(|task| {
                    AnyReport::Member(Report { task: task.clone(), ..Report::clone(&own) }.into())
                })
                .collect()
        } else {
            self.near(host, false).map(report).collect()
        };
        let reports = reports.into_iter().map(|report| (report, Duration::ZERO)).collect();
        Peers::new(reports, self.near(host, true).count(), Some(Duration::MAX))
    }
}
