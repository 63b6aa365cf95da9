//! What the pool uses of rayon, whose own atomics loom cannot see: threads that sleep until a queue
//! has a job, and end once their pool is dropped and the queue is empty.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use loom::sync::{Condvar, Mutex};

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The jobs that are queued or running.
    unfinished: usize,
    is_closed: bool,
}

impl Queue {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn when<T>(&self, is_due: fn(&State) -> bool, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap();
        while !is_due(&state) {
            state = self.changed.wait(state).unwrap();
        }
        act(&mut state)
    }
}

loom::thread_local! {
    static INDEX: std::cell::Cell<Option<usize>> = Default::default();
}

/// Loom does not see it, so that it orders nothing.
static LIVE_THREADS: AtomicUsize = AtomicUsize::new(0);

/// For the models: how many threads of any pool have yet to end.
pub fn live_threads() -> usize {
    LIVE_THREADS.load(Ordering::Relaxed)
}

pub struct ThreadPool(Arc<Queue>);

impl ThreadPool {
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.change(|state| {
            state.jobs.push_back(Box::new(job));
            state.unfinished += 1;
        });
    }

    /// No model has two pools.
    pub fn current_thread_index(&self) -> Option<usize> {
        INDEX.with(|index| index.get())
    }

    /// For the models. Rayon has no such call.
    pub fn wait_until_idle(&self) {
        self.0.when(|state| state.unfinished == 0, |_| ());
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.0.change(|state| state.is_closed = true);
    }
}

pub struct ThreadBuilder(Arc<Queue>, usize);

impl ThreadBuilder {
    pub fn index(&self) -> usize {
        self.1
    }

    pub fn run(self) {
        INDEX.with(|index| index.set(Some(self.1)));
        let is_due = |state: &State| state.is_closed || !state.jobs.is_empty();
        while let Some(job) = self.0.when(is_due, |state| state.jobs.pop_front()) {
            job();
            self.0.change(|state| state.unfinished -= 1);
        }
        LIVE_THREADS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct ThreadPoolBuilder<Spawn = ()>(usize, Spawn);

impl ThreadPoolBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn num_threads(self, count: usize) -> Self {
        Self(count, ())
    }

    pub fn spawn_handler<Spawn>(self, spawn: Spawn) -> ThreadPoolBuilder<Spawn>
    where
        Spawn: FnMut(ThreadBuilder) -> io::Result<()>,
    {
        ThreadPoolBuilder(self.0, spawn)
    }
}

impl<Spawn: FnMut(ThreadBuilder) -> io::Result<()>> ThreadPoolBuilder<Spawn> {
    pub fn build(mut self) -> io::Result<ThreadPool> {
        let pool = ThreadPool(Arc::default());
        LIVE_THREADS.fetch_add(self.0, Ordering::Relaxed);
        (0..self.0).try_for_each(|index| self.1(ThreadBuilder(pool.0.clone(), index)))?;
        Ok(pool)
    }
}
