//! Decides whether a call into a helper has hung.
//!
//! A call has hung when it has shown no progress for the timeout. The signs of progress are
//! *heartbeats* (the plugin polls `should_stop` or ends a task), CPU time, and a compiler's
//! reports. An endless loop can show the first two as well, so they count only for as long as a job
//! of that size could take.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_graph::Graph;

/// Heartbeats count as progress for one timeout per layer, plus this many timeouts.
const SPARE_TIMEOUTS: u32 = 10;
/// Heartbeats also count for as long as the job would take at this rate, that of an emulator.
const SLOWEST_OPERATIONS_PER_SECOND: f64 = 1e7;
/// CPU time counts for as long as the job would take at this rate, that of unoptimised loops.
const PLAIN_OPERATIONS_PER_SECOND: f64 = 1e8;

/// The size of a subgraph that is being compiled or run.
#[derive(Clone, Copy)]
pub(super) struct JobSize {
    layers: u32,
    operations: f64,
}

impl JobSize {
    pub fn of(graph: &Graph) -> Self {
        Self {
            layers: graph.layers().len().try_into().unwrap_or(u32::MAX),
            operations: graph.layers().iter().map(|layer| graph.work_of(layer) as f64).sum(),
        }
    }

    fn time_at(self, operations_per_second: f64) -> Duration {
        Duration::try_from_secs_f64(self.operations / operations_per_second)
            .unwrap_or(Duration::MAX)
    }
}

/// What a helper reports when it is asked about a call.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) struct Activity {
    /// Changes when the plugin polls `should_stop` or ends a task, and when a ticket completes.
    pub heartbeats: u64,
    /// Of the whole helper.
    pub processor_time: Duration,
}

pub(super) struct Watchdog {
    timeout: Duration,
    /// Without a job, the call has to end within the timeout.
    job: Option<JobSize>,
    /// Since the latest sign of progress.
    silent: Duration,
    /// Since the start, or since a compiler last got further than ever.
    total: Duration,
    since_asked: Duration,
    heartbeats: u64,
    /// The helper's processor time at its first report, and when that last counted as progress.
    processor_marks: Option<[Duration; 2]>,
    /// The fraction that a compiler reported last, and the greatest.
    fractions: [f32; 2],
}

impl Watchdog {
    pub fn new(timeout: Duration, job: Option<JobSize>) -> Self {
        Self {
            timeout,
            job,
            silent: Duration::ZERO,
            total: Duration::ZERO,
            since_asked: Duration::ZERO,
            heartbeats: 0,
            processor_marks: None,
            fractions: [0.0; 2],
        }
    }

    /// Advances the clocks by `time`. If the call has now hung, returns the limit that ran out.
    pub fn pass(&mut self, time: Duration) -> Result<(), Duration> {
        for clock in [&mut self.silent, &mut self.total, &mut self.since_asked] {
            *clock += time;
        }
        if self.silent > self.timeout {
            return Err(self.timeout);
        }
        let Some(job) = self.job.filter(|_| self.total > self.timeout) else { return Ok(()) };
        let timeouts = self.timeout.saturating_mul(job.layers.saturating_add(SPARE_TIMEOUTS));
        let most = timeouts.saturating_add(job.time_at(SLOWEST_OPERATIONS_PER_SECOND));
        if self.total > most { Err(most) } else { Ok(()) }
    }

    /// Whether to ask the helper for its [`Activity`] now. Short calls never ask, and the requests
    /// are too rare to fill the pipe of a stopped helper.
    pub fn wants_report(&mut self) -> bool {
        let is_quiet = self.job.is_some() && self.silent > self.timeout / 4;
        let is_time = is_quiet && self.since_asked > self.timeout / 16;
        if is_time {
            self.since_asked = Duration::ZERO;
        }
        is_time
    }

    pub fn note_activity(&mut self, Activity { heartbeats, processor_time: now }: Activity) {
        let Some(job) = self.job else { return };
        let has_beaten = std::mem::replace(&mut self.heartbeats, heartbeats) != heartbeats;
        let [first, last] = self.processor_marks.get_or_insert([now; 2]);
        // Answering the host takes some processor time too.
        let has_computed = now.saturating_sub(*last) > self.timeout / 20
            && now.saturating_sub(*first) < job.time_at(PLAIN_OPERATIONS_PER_SECOND);
        if has_beaten || has_computed {
            (self.silent, *last) = (Duration::ZERO, now);
        }
    }

    /// Notes a compiler's progress. A new maximum restarts the total time as well. A compiler with
    /// several phases starts again from 0, so any change of the fraction counts as progress.
    pub fn note_fraction(&mut self, fraction: f32) {
        let [last, furthest] = &mut self.fractions;
        if !(0.0..=1.0).contains(&fraction) || std::mem::replace(last, fraction) == fraction {
            return;
        }
        self.silent = Duration::ZERO;
        if fraction > *furthest {
            (*furthest, self.total) = (fraction, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const TICK: Duration = Duration::from_millis(20);
    /// At most 5 + 10 timeouts and 1,000 s of polls, and 100 s of processor time.
    const JOB: JobSize = JobSize { layers: 5, operations: 1e10 };

    /// After how many seconds a call counts as hung, if its helper reports `activity(time)`.
    fn lifetime(job: Option<JobSize>, activity: impl Fn(Duration) -> (u64, Duration)) -> u64 {
        let (mut watchdog, mut now) = (Watchdog::new(TIMEOUT, job), Duration::ZERO);
        while watchdog.pass(TICK).is_ok() {
            now += TICK;
            if watchdog.wants_report() {
                let (heartbeats, processor_time) = activity(now);
                watchdog.note_activity(Activity { heartbeats, processor_time });
            }
        }
        now.as_secs()
    }

    #[test]
    fn a_call_that_sleeps_gets_one_timeout() {
        assert_eq!(lifetime(Some(JOB), |now| (0, now / 1000)), 10);
    }

    #[test]
    fn a_call_that_spins_gets_the_processor_time_that_its_size_explains() {
        assert!((100..=115).contains(&lifetime(Some(JOB), |now| (0, now))));
        assert_eq!(lifetime(Some(JobSize { operations: 100.0, ..JOB }), |now| (0, now)), 10);
    }

    #[test]
    fn a_call_lives_while_it_polls_but_not_for_ever() {
        let polls_until = |end: u64| move |now: Duration| (now.as_secs().min(end) / 9, TICK);
        assert!((460..=465).contains(&lifetime(Some(JOB), polls_until(450))));
        assert_eq!(lifetime(Some(JOB), polls_until(u64::MAX)), 1150);
        assert_eq!(lifetime(None, polls_until(u64::MAX)), 10);
    }

    #[test]
    fn a_compiler_lives_while_it_gets_further() {
        let steps = |fraction: fn(f32) -> f32| {
            let mut watchdog = Watchdog::new(TIMEOUT, Some(JOB));
            let survives = |step: &u16| {
                watchdog.note_fraction(fraction(f32::from(*step)));
                watchdog.pass(Duration::from_secs(9)).is_ok()
            };
            (1..=1000).take_while(survives).count()
        };
        assert_eq!(steps(|step| step / 1000.0), 1000);
        assert_eq!(steps(|_| 0.5), 1);
        assert_eq!(steps(|step| step % 2.0), 127);
    }
}
