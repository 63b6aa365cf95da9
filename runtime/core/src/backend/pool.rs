//! The threads that are lent to backends.
//!
//! A loop runs on its caller's thread. Workers borrowed from a rayon pool join it if they are
//! there in time, spin briefly for the next one, and go back. The caller never waits for a worker
//! to start, so a busy pool, a second caller or a forked child only means fewer hands.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tenon_abi::{TenonTask, Void};

use super::executor::{self, Executor, Route};
use crate::heartbeat::Heartbeat;
use crate::interrupt;
use crate::sync::lock;

/// Longer than the gap between two layers or two runs in a loop, shorter than a time slice.
const LINGER: Duration = Duration::from_micros(500);
/// After this many polls, a waiting thread offers its core to whoever it may be waiting for.
/// Under `tests/loom`, each further poll would multiply the orders that are tried.
#[allow(unexpected_cfgs, reason = "only that crate knows the name")]
const POLLS_BEFORE_YIELD: u32 = if cfg!(loom) { 1 } else { 256 };

pub(crate) struct Pool {
    shared: Arc<Shared>,
    /// Our own is started by the first loop that can use it.
    threads: OnceLock<Option<Threads>>,
    /// If the host has given one, it runs every loop.
    executor: Option<Arc<dyn Executor>>,
    process: u32,
}

struct Threads {
    pool: Arc<ThreadPool>,
    /// Those that we started, which are none if the pool is the host's.
    own: Vec<JoinHandle<()>>,
}

struct Shared {
    /// Whether a caller is using the workers.
    taken: Padded<AtomicBool>,
    /// Odd while a loop is open.
    epoch: Padded<AtomicU64>,
    task: AtomicPtr<TenonTask>,
    /// The workers that may be looking at `task`.
    visitors: Padded<AtomicUsize>,
    /// One for each worker; the caller is worker 0.
    lanes: Box<[Padded<Lane>]>,
    /// It beats when a task ends.
    heartbeat: Heartbeat,
}

/// A worker's own run of indices. The same worker gets the same part of each layer, which is then
/// still in its cache; whoever finishes early helps with the others'.
#[derive(Default)]
struct Lane {
    next: AtomicU64,
    end: AtomicU64,
    awake: AtomicBool,
}

impl Lane {
    fn draw(&self) -> Option<u64> {
        let end = self.end.load(Ordering::Relaxed);
        // Looking first spares an empty lane's cache line a write.
        let has_more = self.next.load(Ordering::Relaxed) < end;
        has_more.then(|| self.next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < end)
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct SyncTask<'a>(&'a TenonTask);

// SAFETY: the caller of `parallel_for` promises that several threads may call the task at once.
unsafe impl Sync for SyncTask<'_> {}

impl SyncTask<'_> {
    fn get(&self) -> &TenonTask {
        self.0
    }
}

impl Pool {
    pub const MAX_THREADS: usize = 1024;

    pub fn new(
        thread_count: usize,
        lent: Option<Arc<ThreadPool>>,
        executor: Option<Arc<dyn Executor>>,
    ) -> Self {
        let shared = Shared {
            taken: Padded::default(),
            epoch: Padded::default(),
            task: AtomicPtr::default(),
            visitors: Padded::default(),
            lanes: (0..thread_count.clamp(1, Self::MAX_THREADS))
                .map(|_| Padded::default())
                .collect(),
            heartbeat: Heartbeat::default(),
        };
        let threads =
            lent.map_or_else(OnceLock::new, |pool| Some(Threads { pool, own: Vec::new() }).into());
        Self { shared: Arc::new(shared), threads, executor, process: std::process::id() }
    }

    pub fn thread_count(&self) -> usize {
        self.shared.lanes.len()
    }

    pub fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    /// A parallel loop of the runtime's own. `work` must not panic.
    pub fn for_each<T: Send>(&self, items: Vec<T>, work: impl Fn(&mut T) + Sync) {
        unsafe extern "C" fn call(context: *mut Void, index: u64, _: u32) {
            // SAFETY: `context` is the reference below, which outlives the loop.
            (unsafe { *context.cast::<&(dyn Fn(usize) + Sync)>() })(index as usize);
        }
        let items = Vec::from_iter(items.into_iter().map(Mutex::new));
        let mut task: &(dyn Fn(usize) + Sync) = &|index| work(&mut lock(&items[index]));
        let task = TenonTask { context: (&raw mut task).cast(), call };
        // SAFETY: the closure is `Sync`, and has an item for each index.
        unsafe { self.parallel_for(items.len() as u64, &task) };
    }

    /// # Safety
    ///
    /// `task` must be safe to call for each index below `count`, from several threads at once.
    pub unsafe fn parallel_for(&self, count: u64, task: &TenonTask) {
        let shared = &*self.shared;
        // SAFETY: the caller's promise.
        let serially = || (0..count).for_each(|index| unsafe { shared.call(task, index, 0) });
        if count < 2 || shared.lanes.len() == 1 {
            return serially();
        }
        match (&Route::current(), &self.executor) {
            (Route::Serial, _) => return serially(),
            (Route::Host(executor), _) | (Route::Usual, Some(executor)) => {
                let task = SyncTask(task);
                // SAFETY: the caller's promise; `run_on` gives each index and worker out once.
                let call = |index, worker| unsafe { shared.call(task.get(), index, worker) };
                return executor::run_on(&**executor, count, shared.lanes.len(), call);
            }
            (Route::Usual, None) if shared.taken.0.swap(true, Ordering::Acquire) => {
                return serially();
            }
            (Route::Usual, None) => {}
        }
        shared.deal(count);
        shared.task.store(std::ptr::from_ref(task).cast_mut(), Ordering::Relaxed);
        shared.epoch.0.fetch_add(1, Ordering::SeqCst);
        self.wake_workers();
        // SAFETY: the loop is open, and stays so until the next line.
        unsafe { shared.work(0) };
        shared.epoch.0.fetch_add(1, Ordering::SeqCst);
        poll(
            || shared.visitors.0.load(Ordering::SeqCst) == 0,
            || {
                // The workers' last tasks learn of an interruption only through this thread.
                interrupt::is_interrupted();
                // A fork can catch a worker on a visit that it will never end.
                self.is_forked()
            },
        );
        shared.taken.0.store(false, Ordering::Release);
    }

    fn wake_workers(&self) {
        for (worker, Padded(lane)) in self.shared.lanes.iter().enumerate().skip(1) {
            if lane.awake.load(Ordering::Relaxed) || lane.awake.swap(true, Ordering::Acquire) {
                continue;
            }
            if let Some(threads) = self.threads() {
                let shared = self.shared.clone();
                threads.spawn(move || shared.help(worker));
            }
        }
    }

    fn threads(&self) -> Option<&ThreadPool> {
        let start = || {
            let mut own = Vec::new();
            let spawn = |thread: rayon::ThreadBuilder| {
                let name = format!("tenon-{}", thread.index());
                own.push(std::thread::Builder::new().name(name).spawn(|| thread.run())?);
                Ok(())
            };
            let builder = ThreadPoolBuilder::new().num_threads(self.thread_count() - 1);
            let pool = builder.spawn_handler(spawn).build();
            let pool = pool.inspect_err(|error| tracing::warn!("running on one thread: {error}"));
            Some(Threads { pool: Arc::new(pool.ok()?), own })
        };
        if self.is_forked() { None } else { Some(&self.threads.get_or_init(start).as_ref()?.pool) }
    }

    fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The threads stayed with the parent, perhaps holding the locks that stopping them takes.
        if self.is_forked() {
            std::mem::forget(self.threads.take());
        }
        // A host that has dropped its runtime is left with none of our threads.
        if let Some(Threads { pool, own }) = self.threads.take().flatten() {
            let is_worker = pool.current_thread_index().is_some();
            drop(pool);
            own.into_iter().filter(|_| !is_worker).for_each(|thread| drop(thread.join()));
        }
    }
}

impl Shared {
    fn help(&self, worker: usize) {
        let mut served = 0;
        loop {
            let (idle_since, mut epoch) = (Instant::now(), 0);
            let opened = || {
                epoch = self.epoch.0.load(Ordering::Relaxed);
                epoch % 2 == 1 && epoch != served
            };
            if !poll(opened, || idle_since.elapsed() > LINGER) {
                return self.lanes[worker].0.awake.store(false, Ordering::Release);
            }
            served = epoch;
            self.visitors.0.fetch_add(1, Ordering::SeqCst);
            if self.epoch.0.load(Ordering::SeqCst) == epoch {
                // SAFETY: the loop was open after we became a visitor, so its caller waits for us.
                unsafe { self.work(worker) };
            }
            self.visitors.0.fetch_sub(1, Ordering::Release);
        }
    }

    /// # Safety
    ///
    /// The caller of the open loop must not return before this does.
    unsafe fn work(&self, worker: usize) {
        // SAFETY: the task lives as long as its caller's call.
        let task = unsafe { *self.task.load(Ordering::Relaxed) };
        for index in self.draws(worker) {
            // SAFETY: the promise made to `parallel_for`; each index is drawn once.
            unsafe { self.call(&task, index, worker) };
        }
    }

    /// Gives each lane an equal run of the indices below `count`.
    fn deal(&self, count: u64) {
        let workers = self.lanes.len() as u64;
        for (worker, Padded(lane)) in (0..).zip(&self.lanes) {
            lane.next.store((count * worker).div_ceil(workers), Ordering::Relaxed);
            lane.end.store((count * (worker + 1)).div_ceil(workers), Ordering::Relaxed);
        }
    }

    /// Takes one index at a time, from the worker's own lane and then from the others.
    fn draws(&self, worker: usize) -> impl Iterator<Item = u64> {
        let (before, from_own) = self.lanes.split_at(worker);
        from_own.iter().chain(before).flat_map(|Padded(lane)| std::iter::from_fn(|| lane.draw()))
    }

    /// # Safety
    ///
    /// As for `parallel_for`, and no other thread may be calling the task as this worker.
    unsafe fn call(&self, task: &TenonTask, index: u64, worker: usize) {
        // SAFETY: the caller's promise.
        unsafe { (task.call)(task.context, index, worker as u32) };
        self.heartbeat.beat();
    }
}

/// Waits without sleeping. Gives `false` if it gave up.
fn poll(mut ready: impl FnMut() -> bool, give_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..POLLS_BEFORE_YIELD {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if give_up() {
            return false;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::Pool;

    /// Plays a loop of equal tasks on workers of these speeds, in simulated time. Gives its length
    /// as a multiple of the least that is possible.
    fn simulate(speeds: &[f64], tasks_each: usize) -> f64 {
        let (pool, count) = (Pool::new(speeds.len(), None, None), speeds.len() * tasks_each);
        pool.shared.deal(count as u64);
        let mut draws = Vec::from_iter((0..speeds.len()).map(|it| pool.shared.draws(it)));
        let (mut free_at, mut drawn) = (vec![0.0f64; speeds.len()], Vec::new());
        loop {
            let next = (0..speeds.len()).min_by(|&a, &b| free_at[a].total_cmp(&free_at[b]));
            let worker = next.unwrap();
            let Some(index) = draws[worker].next() else { break };
            drawn.push(index);
            free_at[worker] += 1.0 / speeds[worker];
        }
        drawn.sort_unstable();
        assert_eq!(drawn, Vec::from_iter(0..count as u64));
        free_at.into_iter().fold(0.0, f64::max) * speeds.iter().sum::<f64>() / count as f64
    }

    #[test]
    fn fast_workers_take_over_the_tasks_of_slow_ones() {
        let boards: [&[f64]; 3] = [
            &[1.0, 1.0, 1.0, 1.0, 0.4, 0.4, 0.4, 0.4],
            &[0.32, 0.32, 0.32, 0.32, 0.81, 0.81, 0.81, 1.0],
            &[1.0, 1.0, 0.37, 0.37, 0.37, 0.37, 0.37, 0.37],
        ];
        for speeds in boards {
            let [coarse, fine] = [1, 4].map(|tasks_each| simulate(speeds, tasks_each));
            assert!(coarse > 1.4 && fine < 1.15, "{speeds:?}: {coarse} and {fine}");
        }
        assert_eq!(simulate(&[1.0; 8], 1), 1.0);
    }
}
