//! The queue of spawned runs, and the threads that serve it.
//!
//! These threads are not the pool's: a run that waits for a device keeps no worker from the others.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};

use crate::sync::{lock, wait_while};
use crate::{Error, Result};

/// A waiting run is served after at most this many more urgent ones of each priority.
const MAX_OVERTAKES: usize = 3;

/// How urgent a run is. It orders the queue of spawned runs, and backends are told of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Still served, however many more urgent runs there are.
    Low = -1,
    /// The default.
    #[default]
    Normal = 0,
    /// Served first.
    High = 1,
}

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct RunQueue {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    max_threads: usize,
    process: u32,
}

#[derive(Default)]
struct Queue {
    /// From the most urgent to the least.
    classes: [Class; 3],
    threads: usize,
    idle: usize,
    closed: bool,
}

#[derive(Default)]
struct Class {
    jobs: VecDeque<Job>,
    /// How often it has been served in a row while a lower priority was waiting.
    streak: usize,
}

impl RunQueue {
    pub fn new(thread_count: usize) -> Self {
        Self { shared: Arc::default(), max_threads: thread_count, process: std::process::id() }
    }

    pub fn push(&self, priority: Priority, job: Job) -> Result<()> {
        if self.is_forked() {
            return Err(Error::System("a forked process needs a new runtime to spawn runs".into()));
        }
        let (mut queue, changed) = (lock(&self.shared.0), &self.shared.1);
        if queue.len() >= queue.idle && queue.threads < self.max_threads {
            let shared = self.shared.clone();
            match std::thread::Builder::new()
                .name("tenon-run".into())
                .spawn(move || serve(&shared.0, &shared.1))
            {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => {
                    return Err(Error::System(format!("cannot start a thread: {error}")));
                }
                Err(_) => {}
            }
        }
        queue.classes[(Priority::High as i32 - priority as i32) as usize].jobs.push_back(job);
        changed.notify_one();
        Ok(())
    }

    /// The threads stayed with the parent, perhaps holding the queue's lock.
    fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }
}

impl Drop for RunQueue {
    /// The threads end once they have served any jobs that are left. A job may be what is dropping
    /// the queue, which is why they are not joined.
    fn drop(&mut self) {
        if !self.is_forked() {
            lock(&self.shared.0).closed = true;
            self.shared.1.notify_all();
        }
    }
}

impl Queue {
    fn len(&self) -> usize {
        self.classes.iter().map(|class| class.jobs.len()).sum()
    }

    fn pop(&mut self) -> Option<Job> {
        let mut lower = self.len();
        for class in &mut self.classes {
            lower -= class.jobs.len();
            if !class.jobs.is_empty() && (lower == 0 || class.streak < MAX_OVERTAKES) {
                class.streak = if lower == 0 { 0 } else { class.streak + 1 };
                return class.jobs.pop_front();
            }
            class.streak = 0;
        }
        None
    }
}

fn serve(queue: &Mutex<Queue>, changed: &Condvar) {
    loop {
        let mut guard = lock(queue);
        guard.idle += 1;
        guard = wait_while(changed, guard, |queue| queue.len() == 0 && !queue.closed);
        guard.idle -= 1;
        let Some(job) = guard.pop() else { return };
        drop(guard);
        // A caller's callback that panics must not cost the others their thread.
        drop(catch_unwind(AssertUnwindSafe(job)));
    }
}
