//! Helpers that are killed at any moment: in a run, a load, an unload or their own start.

use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tenon::{LoadOptions, Model, Network, Recovery, Runtime, Tensor};

use crate::runs::start_spawning_threads;
use crate::subject::{self, Case};
use crate::usage;
use crate::watch::{PATIENCE, flat};

pub fn at_random_moments() {
    let runtime = subject::isolated().recovery(Recovery::Restart(u32::MAX)).build().unwrap();
    let case = Case::small(0);
    let (network, counter) = (case.load(&runtime), counter(&runtime));
    start_spawning_threads(&network);
    let run = |progress: &Progress| {
        for turn in progress.turns() {
            case.check(&network, turn);
            progress.note_run();
        }
    };
    let load = |it: &Progress| it.turns().for_each(|turn| case.check(&case.load(&runtime), turn));
    let add_up = |progress: &Progress| count(&counter, progress.turns());
    flat(100, |kills| {
        let mut victim = 0;
        let strike = |random: &mut Rng| kill_another(&mut victim, random);
        under_blows(kills, 3, strike, &[&run, &run, &load, &add_up]);
        // New helpers that have served one caller, so that both measurements find the same.
        while usage::children().into_iter().any(|(child, _)| kill(child)) {
            std::thread::sleep(Duration::from_millis(1));
        }
        case.check(&network, 0);
        count(&counter, 0..1);
        assert!(
            counter.fallbacks().iter().all(|layer| layer.kind != "Binary"),
            "a backend was given up"
        );
    });
}

/// What the jobs of [`under_blows`] share with it.
#[derive(Default)]
pub struct Progress {
    is_over: AtomicBool,
    runs: AtomicUsize,
}

impl Progress {
    /// They end after the last blow.
    pub fn turns(&self) -> impl Iterator<Item = usize> {
        (0..).take_while(|_| !self.is_over.load(Ordering::Relaxed))
    }

    /// Gives whether there is more to do.
    pub fn note_run(&self) -> bool {
        self.runs.fetch_add(1, Ordering::Relaxed);
        !self.is_over.load(Ordering::Relaxed)
    }
}

/// Does each job on a thread of its own, until `strike` has hit once for each of `blows`. Half of
/// them come when the jobs have made `respite` more runs, and half during the recovery.
pub fn under_blows(
    blows: Range<usize>,
    respite: usize,
    mut strike: impl FnMut(&mut Rng) -> bool,
    jobs: &[&(dyn Fn(&Progress) + Sync)],
) {
    let (progress, mut random) = (&Progress::default(), Rng::with_seed(blows.start as u64));
    let runs = || progress.runs.load(Ordering::Relaxed);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(jobs.iter().map(|job| scope.spawn(move || job(progress))));
        let mut land = |blow: usize| {
            let (began, awaited) =
                (Instant::now(), runs() + if blow.is_multiple_of(2) { respite } else { 0 });
            while began.elapsed() < PATIENCE && !threads.iter().any(|it| it.is_finished()) {
                std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
                if runs() >= awaited && strike(&mut random) {
                    return true;
                }
            }
            false
        };
        let have_landed = blows.into_iter().all(&mut land);
        progress.is_over.store(true, Ordering::Relaxed);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(have_landed, "no run has ended for {PATIENCE:?}");
    });
}

/// Whether there was a live helper other than the last victim, which may still be dying.
fn kill_another(victim: &mut u32, random: &mut Rng) -> bool {
    let mut helpers = usage::children();
    helpers.retain(|&(helper, is_alive)| is_alive && helper != *victim);
    let Some((helper, _)) = random.choice(helpers) else { return false };
    *victim = helper;
    kill(helper)
}

/// The runtime may reap a child at any time, and its id may then go to a stranger.
pub fn kill(child: u32) -> bool {
    // SAFETY: the descriptor is new, and no other pointer than null is passed.
    unsafe {
        let handle = libc::syscall(libc::SYS_pidfd_open, child, 0) as i32;
        let _closed = (handle >= 0).then(|| OwnedFd::from_raw_fd(handle));
        usage::child(child).is_some_and(|(_, is_alive)| is_alive)
            && libc::syscall(libc::SYS_pidfd_send_signal, handle, libc::SIGKILL, 0usize, 0) == 0
    }
}

/// A model whose state is the total of its first input.
fn counter(runtime: &Runtime) -> Network {
    let model = Model::from_file(tenon_tests::workspace().join("runtime/c/tests/total.tflite"));
    runtime.load_with(model.unwrap(), &LoadOptions::new().backends(["CpuAcc", "CpuRef"])).unwrap()
}

/// A run that is repeated after a kill must count once.
fn count(counter: &Network, turns: impl Iterator<Item = usize>) {
    let (mut session, step) = (counter.session(), Tensor::from_slice([2], &[1f32; 2]).unwrap());
    let unused = Tensor::zeros(counter.inputs()[1].info(&[2])).unwrap();
    for turn in turns {
        let outputs = session.run(&[step.view(), unused.view()]).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [turn as f32 + 1.0; 2]);
    }
}
