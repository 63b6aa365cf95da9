//! What isolating `CpuAcc` adds to a run. It should be under 5% or 150 µs, whichever is larger.
//!
//! `cargo bench --bench isolation -- MODEL...`; the bundled model if none is given.
//!
//! Both sides load the same library. They take turns in short rounds, so that a change in the
//! machine's speed falls on both, and each round begins with runs that are not timed.

use std::time::{Duration, Instant};

use tenon::{Model, Network, Recovery, Result, Tensor};

const ROUNDS: usize = 40;
const UNTIMED: usize = 3;
const TIMED: usize = 15;

struct Side {
    network: Network,
    load_time: Duration,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    times: Vec<Duration>,
}

impl Side {
    fn new(model: &Model, threads: usize, isolates: bool) -> Result<Self> {
        let builder = tenon_tests::builder_with_cpu_acc().threads(threads);
        let began = Instant::now();
        let runtime = builder.isolate_all(isolates).recovery(Recovery::Fail).build()?;
        let network = runtime.load(model.clone())?;
        let load_time = began.elapsed();
        assert_eq!(runtime.process_id("CpuAcc").is_some(), isolates);
        let plan = network.plan()?;
        let zeros = |&id| Tensor::zeros(plan.graph().info(id).clone());
        let inputs = plan.graph().inputs().iter().take(network.inputs().len()).map(zeros);
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let outputs = network.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))?;
        Ok(Self { network, load_time, inputs, outputs, times: Vec::new() })
    }

    fn take_turn(&mut self) -> Result<()> {
        let inputs = Vec::from_iter(self.inputs.iter().map(Tensor::view));
        let mut outputs = Vec::from_iter(self.outputs.iter_mut().map(Tensor::view_mut));
        for run in 0..UNTIMED + TIMED {
            let began = Instant::now();
            self.network.run_into(&inputs, &mut outputs)?;
            self.times.extend((run >= UNTIMED).then(|| began.elapsed()));
        }
        Ok(())
    }

    fn median_microseconds(&mut self) -> f64 {
        self.times.sort();
        self.times[self.times.len() / 2].as_secs_f64() * 1e6
    }
}

fn main() -> Result<()> {
    tenon::helper_main();
    let mut paths = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    if paths.is_empty() {
        paths.push(format!("{}/tests/examples/digits.tflite", tenon_tests::workspace().display()));
    }
    let mut thread_counts = vec![1, tenon_tests::builder().build()?.thread_count()];
    thread_counts.dedup();
    for path in paths {
        let model = Model::from_file(&path)?;
        println!("{path}");
        for &threads in &thread_counts {
            let mut sides = [Side::new(&model, threads, false)?, Side::new(&model, threads, true)?];
            for _ in 0..ROUNDS {
                sides.iter_mut().try_for_each(Side::take_turn)?;
            }
            assert_eq!(sides[0].outputs, sides[1].outputs);
            let [inside, outside] = sides.each_mut().map(Side::median_microseconds);
            let (added, allowed) = (outside - inside, f64::max(inside * 0.05, 150.0));
            println!(
                "  threads {threads}: {inside:.0} µs in the host, {outside:.0} µs isolated: \
                 {added:+.0} µs ({:+.1}%), {} the {allowed:.0} µs allowed; loads {:.1?} and {:.1?}",
                100.0 * added / inside,
                if added < allowed { "within" } else { "OVER" },
                sides[0].load_time,
                sides[1].load_time,
            );
        }
    }
    Ok(())
}
