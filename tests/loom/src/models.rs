//! Each is run once for every order of its threads' steps.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tenon_abi::Void;

use crate::checkpoint::{self, Cancelled, Poll, checkpoint};
use crate::executor::Executor;
use crate::pool::Pool;
use crate::rig::{Plain, Rig};

/// Each with how often one execution may preempt a thread.
pub const ALL: &[(&str, usize, fn())] = &[
    ("one loop", 3, || own(2).check_loop(3, drop)),
    ("two workers", 2, || own(3).check_loop(3, drop)),
    ("loops in a row", 3, loops_in_a_row),
    ("nested loops", 3, nested_loops),
    ("two callers", 2, two_callers),
    ("sleeping and waking", 2, sleeping_and_waking),
    ("a busy pool", 2, a_busy_pool),
    ("a panic", 2, a_panic),
    ("a cancellation", 3, a_cancellation),
    ("shutting down", 4, shutting_down),
    ("a host's executor", 3, a_hosts_executor),
];

/// A pool that starts its threads itself, and waits for them when it is dropped.
fn own(threads: usize) -> Arc<Rig> {
    Rig::new(Pool::new(threads, None, None))
}

/// A pool whose one worker is the host's.
fn lent() -> (Arc<Rig>, Arc<ThreadPool>) {
    let spawn =
        |worker: rayon::ThreadBuilder| thread::Builder::new().spawn(|| worker.run()).map(drop);
    let threads = ThreadPoolBuilder::new().num_threads(1).spawn_handler(spawn).build();
    let threads = Arc::new(threads.unwrap());
    (Rig::new(Pool::new(2, Some(threads.clone()), None)), threads)
}

/// A worker that is late for the first loop must not take its task or its indices for the second's.
fn loops_in_a_row() {
    let rig = own(2);
    rig.check_loop(2, drop);
    rig.check_loop(3, drop);
}

fn nested_loops() {
    let rig = own(2);
    rig.check_loop(2, |_| rig.check_loop(2, drop));
}

fn two_callers() {
    let rig = own(2);
    let shared = rig.clone();
    let other = thread::spawn(move || shared.check_loop(2, drop));
    rig.check_loop(2, drop);
    other.join().unwrap();
}

/// Two tasks that wait for each other end only if the worker comes.
fn sleeping_and_waking() {
    let (rig, threads) = lent();
    for _ in 0..2 {
        let meeting = Meeting::default();
        rig.check_loop(2, |_| meeting.attend());
        threads.wait_until_idle();
    }
}

/// The caller does not wait for a worker to start, and the worker may then outlive the pool.
fn a_busy_pool() {
    let ((rig, threads), meeting) = (lent(), Arc::new(Meeting::default()));
    let shared = meeting.clone();
    threads.spawn(move || shared.attend());
    rig.check_loop(2, drop);
    meeting.attend();
    rig.check_loop(2, drop);
}

/// It goes on in the caller once every task has ended, and the pool stays usable.
fn a_panic() {
    let (rig, ended) = (own(2), Plain::default());
    let task = |index| match index {
        0 => drop(ended.add(1)),
        _ => resume_unwind(Box::new(index)),
    };
    let panic = catch_unwind(AssertUnwindSafe(|| rig.check_loop(2, task))).unwrap_err();
    assert_eq!((panic.downcast_ref(), ended.add(0)), (Some(&1usize), 1));
    rig.check_loop(2, drop);
}

/// A worker's checkpoint asks the caller's poll, and no thread begins a task after it has stopped.
fn a_cancellation() {
    extern "C" fn should_stop(_: *const Void) -> u32 {
        1
    }
    let (rig, begun) = (own(2), Mutex::new(0));
    let task = |_| {
        *begun.lock().unwrap() += 1;
        checkpoint();
        unreachable!("the checkpoint has returned");
    };
    let work = || catch_unwind(AssertUnwindSafe(|| rig.check_loop(3, task)));
    // SAFETY: the poll has no context that could end.
    let outcome = unsafe { checkpoint::with(Some(Poll(should_stop, std::ptr::null())), work) };
    assert!(outcome.unwrap_err().is::<Cancelled>() && *begun.lock().unwrap() <= 2);
}

/// Dropping a pool waits for its threads, whether they are asleep, lingering or yet to start.
fn shutting_down() {
    own(2).check_loop(2, drop);
    assert_eq!(rayon::live_threads(), 0);
}

/// It calls the task more often than it was asked to, from two threads, and then panics.
fn a_hosts_executor() {
    struct Unruly;

    impl Executor for Unruly {
        fn parallel_for(&self, _: usize, task: &(dyn Fn() + Sync)) {
            // SAFETY: the thread is joined below.
            let task: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(task) };
            let other = thread::spawn(task);
            (0..2).for_each(|_| task());
            other.join().unwrap();
            resume_unwind(Box::new(()));
        }
    }

    let rig = Rig::new(Pool::new(2, None, Some(Arc::new(Unruly))));
    rig.check_loop(3, |_| rig.check_loop(2, drop));
}

/// A barrier for two.
#[derive(Default)]
struct Meeting(Mutex<u32>, Condvar);

impl Meeting {
    fn attend(&self) {
        let mut present = self.0.lock().unwrap();
        *present += 1;
        self.1.notify_all();
        while *present < 2 {
            present = self.1.wait(present).unwrap();
        }
    }
}
