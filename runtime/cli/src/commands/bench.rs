//! `tenon bench`

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tenon::Tensor;

use super::Verdict;
use crate::arguments::{SessionArguments, parse};
use crate::inputs::{Missing, views};
use crate::opened::Opened;
use crate::probes;
use crate::report::table::Table;
use crate::report::text::{self, bytes, milliseconds};
use crate::session::Session;
use crate::step::Step;

#[derive(Args)]
pub struct BenchArguments {
    /// How many inferences to time
    #[arg(long, value_name = "N", default_value = "100")]
    iterations: NonZeroUsize,
    /// How many untimed inferences follow the first
    #[arg(long, value_name = "N", default_value = "3")]
    warmup: usize,
    /// Fail if the median is above this many milliseconds
    #[arg(long, value_name = "MS", value_parser = parse::positive)]
    max_ms: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArguments,
}

pub fn execute(arguments: &BenchArguments) -> Result<String> {
    let at_start = memory_figure("VmRSS:");
    let opened = Opened::for_session(&arguments.session)?;
    let session = Session::open(&opened, &arguments.session, Missing::Fill)?;
    let (inputs, start) = (views(&session.inputs), Instant::now());
    let mut step = Step::after_prompt(&session)?;
    let mut outputs = if step.is_some() { Vec::new() } else { session.network.run(&inputs)? };
    let first = start.elapsed();
    if let Some(step) = &mut step {
        outputs = step.with(tenon::Session::run)?;
    }
    let mut outputs: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    let times = measure(arguments, || match &mut step {
        Some(step) => step.with(|session, inputs| session.run_into(inputs, &mut outputs)),
        None => Ok(session.network.run_into(&inputs, &mut outputs)?),
    })?;
    let results = report(&session, arguments, at_start, first, &times);
    let results = probes::run(&session, step, &arguments.session.probes, &opened.sources)?
        .finish(results, arguments.json)?;
    match arguments.max_ms.filter(|&limit| median(&times).as_secs_f64() * 1e3 > limit) {
        None => Ok(results),
        Some(limit) => {
            let median = milliseconds(median(&times));
            let complaint = format!("the median of {median} is above {limit} ms");
            Err(Verdict { results, complaint }.into())
        }
    }
}

fn median(sorted: &[Duration]) -> Duration {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2
}

fn report(
    session: &Session,
    arguments: &BenchArguments,
    at_start: Option<usize>,
    first: Duration,
    times: &[Duration],
) -> String {
    let peak = memory_figure("VmHWM:");
    let figures = [
        ("median", median(times)),
        ("min", times[0]),
        ("p99", times[(times.len() * 99).div_ceil(100) - 1]),
        ("load", session.load_time),
        ("first", first),
    ];

    if arguments.json {
        let mut report = json!({});
        for (name, time) in figures {
            report[format!("{name}_ms")] = json!(time.as_nanos() as f64 / 1e6);
        }
        report["peak_rss_bytes"] = json!(peak);
        report["start_rss_bytes"] = json!(at_start);
        report["iterations"] = json!(times.len());
        return text::json(&report);
    }
    let mut table = Table::without_header().numbers([1]);
    table.row([&"iterations", &times.len()]);
    figures.iter().for_each(|(name, time)| table.row([name, &milliseconds(*time)]));
    peak.iter().for_each(|&peak| table.row([&"peak memory", &bytes(peak)]));
    table.to_string()
}

/// The times of the inferences that follow the warm-up, in ascending order.
fn measure(
    arguments: &BenchArguments,
    mut infer: impl FnMut() -> Result<()>,
) -> Result<Vec<Duration>> {
    (0..arguments.warmup).try_for_each(|_| infer())?;
    let mut times = Vec::new();
    for _ in 0..arguments.iterations.get() {
        let start = Instant::now();
        infer()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}

/// Known on Linux only. `getrusage` would count the memory of the process that started this one.
fn memory_figure(name: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
