//! How a text encoder's speed holds up under batches, callers and too few cores.
//!
//! `cargo bench --bench scaling -- MODEL`, for a model whose inputs are all `int64[batch, length]`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use tenon::{Model, Network, Result, Tensor};

const LENGTH: usize = 128;
const ROUNDS: usize = 5;

/// The median of some runs, in milliseconds for each item of the batch.
fn time(network: &Network, batch: usize) -> f64 {
    let tokens = Tensor::from_slice([batch, LENGTH], &vec![1i64; batch * LENGTH]).unwrap();
    let inputs = vec![tokens.view(); network.inputs().len()];
    let run = |_| {
        let start = Instant::now();
        network.run(&inputs).unwrap();
        start.elapsed().as_secs_f64() * 1e3 / batch as f64
    };
    let mut times = Vec::from_iter((0..3.max(12 / batch)).map(run));
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The slower of two callers.
fn time_two_callers(network: &Network) -> f64 {
    thread::scope(|scope| {
        let other = scope.spawn(|| time(network, 1));
        time(network, 1).max(other.join().unwrap())
    })
}

fn time_beside_busy_thread(network: &Network) -> f64 {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                std::hint::black_box(());
            }
        });
        let milliseconds = time(network, 1);
        done.store(true, Ordering::Relaxed);
        milliseconds
    })
}

fn main() -> Result<()> {
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")) else {
        println!("skipped: give the path of a text encoder");
        return Ok(());
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let load = |threads| -> Result<Network> {
        tenon_tests::builder_with_cpu_acc().threads(threads).build()?.load(Model::from_file(&path)?)
    };
    let (one, all, too_many) = (load(1)?, load(cores)?, load(4 * cores)?);
    let cases: [(&str, &dyn Fn() -> f64); 6] = [
        ("one thread", &|| time(&one, 1)),
        ("one thread, batch 8", &|| time(&one, 8)),
        ("two callers, one thread each", &|| time_two_callers(&one)),
        ("a thread for each core", &|| time(&all, 1)),
        ("the same, beside a busy thread", &|| time_beside_busy_thread(&all)),
        ("four threads for each core", &|| time(&too_many, 1)),
    ];
    let mut best = [f64::INFINITY; 6];
    for _ in 0..ROUNDS {
        best.iter_mut().zip(&cases).for_each(|(best, (_, case))| *best = best.min(case()));
    }
    for ((name, _), milliseconds) in cases.iter().zip(best) {
        println!("{name:32} {milliseconds:6.2} ms an item");
    }
    Ok(())
}
