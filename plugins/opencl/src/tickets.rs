//! The runs of a network that have been queued and not yet waited for.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::cl::Event;
use crate::fault::Fault;
use crate::lock;

/// One run of a subgraph.
#[derive(Default)]
pub struct Submission {
    /// Ends when all the run's commands have.
    pub end: Option<Event>,
    /// Empty, or the one that the device is writing. On the heap, it stays put if this moves.
    pub fault: Vec<Fault>,
    /// For a profile: when `submit` was called, how much later the first step was queued, and an
    /// event for each step.
    pub began: Option<Instant>,
    pub delay: Duration,
    pub timings: Vec<Event>,
}

/// A ticket is an index. Each keeps its lists when it is closed, so later runs allocate nothing.
#[derive(Default)]
pub struct Tickets(Mutex<Vec<Slot>>);

#[derive(Default)]
struct Slot {
    is_open: bool,
    submission: Submission,
}

impl Tickets {
    pub fn open(&self) -> u64 {
        let mut slots = lock(&self.0);
        let free = slots.iter().position(|slot| !slot.is_open).unwrap_or(slots.len());
        if free == slots.len() {
            slots.push(Slot::default());
        }
        slots[free].is_open = true;
        free as u64
    }

    /// Other tickets can be used while `visit` blocks.
    pub fn with<T>(&self, ticket: u64, visit: impl FnOnce(&mut Submission) -> T) -> T {
        let mut submission = std::mem::take(&mut lock(&self.0)[ticket as usize].submission);
        let result = visit(&mut submission);
        lock(&self.0)[ticket as usize].submission = submission;
        result
    }

    pub fn close(&self, ticket: u64) {
        let slot = &mut lock(&self.0)[ticket as usize];
        slot.submission.end = None;
        slot.submission.fault.clear();
        slot.submission.timings.clear();
        slot.is_open = false;
    }
}
