//! Makes and destroys handles, and then whole networks, over and over.
//!
//! The host cannot see a device's allocator. A leak shows when a turn fails that used to succeed,
//! or when the process grows and never stops, as it does with `malloc`, with unified memory and with
//! a simulator. Pools and caches grow too, but level off.

use std::time::{Duration, Instant};

use super::baseline::Baseline;
use super::capacity::MOST_FILLED;
use super::subject::BackendUnderTest;
use super::{CaseResult, fail, process};
use crate::Fault;
use crate::generate::Case;
use crate::protocol::{Outcome, enter, enter_slow, omit};

/// The process is measured after each *window* of turns, in which tensors of this size come and go.
const WINDOW_BYTES: usize = 8 << 20;
/// A window in which the process grows by less than this is quiet.
const NOISE: usize = 256 << 10;
/// So many quiet windows in a row show that there is no leak.
const QUIET_WINDOWS: usize = 2;
/// Growth in so many windows shows that there is one.
const GROWING_WINDOWS: usize = 24;
/// These keep freed blocks for a long while, which looks like a leak.
const SANITIZERS: [&str; 3] = ["libasan", "clang_rt.asan", "vgpreload"];
/// A slow compiler or device must leave time for the rest of the check.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    enter_slow("compiling");
    let network = subject.load(&case.graph)?;
    let baseline = Baseline::from(&network, subject, case)?;
    let window = |most: usize| (WINDOW_BYTES / case.bytes().max(1)).clamp(4, most);
    repeat(subject, "running and releasing working memory", window(256), |turn| {
        network.release_memory();
        baseline.ask(turn, &network)
    })?;
    drop(network);
    repeat(subject, "loading, running and unloading", window(64), |turn| {
        enter_slow("compiling");
        baseline.ask(turn, &subject.load(&case.graph)?)
    })
}

fn repeat(
    subject: &BackendUnderTest<'_>,
    doing: &str,
    window: usize,
    take_turn: impl Fn(usize) -> CaseResult,
) -> CaseResult {
    let id = subject.runtime.process_id(&subject.summary.id).unwrap_or_else(std::process::id);
    // A simulator's allocator may go through all of its memory before it uses any again.
    let pool = subject.capabilities.memory_budget.filter(|&bytes| bytes <= MOST_FILLED);
    let is_quarantined = SANITIZERS.iter().any(|library| process::mappings_of(library) > 0);
    let size = || process::resident_bytes(id).filter(|_| !is_quarantined);
    if size().is_none() {
        omit("watching the process grow", "the system does not say, or a sanitizer is loaded");
    }
    let (start, mut first, mut peak) = (Instant::now(), None, 0);
    let (mut quiet, mut growing) = (0, 0);
    for turn in 0.. {
        enter(doing);
        match take_turn(turn) {
            Err(
                Outcome::OutOfMemory(_, seen)
                | Outcome::Failed(Fault::FailedRun | Fault::Compile, seen),
            ) => return fail(Fault::Leak, format!("{doing} works {turn} times, and then: {seen}")),
            other => other?,
        }
        if start.elapsed() > PATIENCE {
            let doubt =
                if growing > QUIET_WINDOWS { ", and the process is still growing" } else { "" };
            omit(format!("{doing} more than {turn} times"), format!("it takes too long{doubt}"));
            break;
        }
        if (turn + 1) % window > 0 {
            continue;
        }
        let now = size().unwrap_or(0);
        let grown = now.saturating_sub(*first.get_or_insert(now));
        (quiet, growing) = if now < peak + NOISE { (quiet + 1, growing) } else { (0, growing + 1) };
        peak = peak.max(now);
        if quiet == QUIET_WINDOWS {
            break;
        }
        if growing > GROWING_WINDOWS && grown as u64 > pool.unwrap_or(0) {
            let each = grown / (turn + 1 - window);
            return fail(
                Fault::Leak,
                format!("{doing} makes the process {each} bytes larger each time"),
            );
        }
    }
    Ok(())
}
