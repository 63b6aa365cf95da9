//! The runs of a network that have been queued and not yet waited for.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use crate::cl::Event;
use crate::lock;

/// The commands of one run of a subgraph.
#[derive(Default)]
pub struct Submission {
    pub events: Vec<Event>,
    /// Those of the events that are the subgraph's steps.
    pub steps: Range<usize>,
    /// From the call of `submit` until the first step was queued.
    pub delay: Duration,
}

/// A ticket is an index. Each keeps its list when it is closed, so later runs allocate nothing.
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
        slot.submission.events.clear();
        slot.is_open = false;
    }
}
