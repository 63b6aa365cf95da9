//! Runs Android's operator tests through the C API. docs/nnapi.md describes their file.
//!
//! It fails if a case is wrong, if an invalid case runs, or if less than the share is right.
//! `TENON_NNAPI_OPTIONS` chooses the devices.

mod case;
mod client;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use case::{Case, Outputs};
use client::api::Handle;
use flate2::read::GzDecoder;

const USAGE: &str = "usage: replay CASES.jsonl.gz [--at-least SHARE] [--only PART_OF_NAME]";

enum Verdict {
    Right,
    /// The devices said so beforehand, of this operation.
    Unsupported(String),
    /// It is invalid, and has failed.
    Refused,
    Wrong(String),
}

fn judge(case: &Case, devices: &[Handle]) -> Verdict {
    if case.fails {
        return match case.build(Outputs::AsDeclared).and_then(|model| case.execute(&model, devices))
        {
            Ok(_) => Verdict::Wrong("it is invalid, but has run".into()),
            Err(_) => Verdict::Refused,
        };
    }
    let run = |outputs| {
        let model = case.build(outputs)?;
        if let Some(operation) = case.unsupported(&model, devices)? {
            return Ok(Verdict::Unsupported(operation.into()));
        }
        let difference = case.difference(&case.execute(&model, devices)?);
        Ok(difference.map_or(Verdict::Right, |it| Verdict::Wrong(format!("{outputs:?}: {it}"))))
    };
    let verdicts = [Outputs::AsDeclared, Outputs::Unspecified].into_iter().map(|outputs| {
        run(outputs)
            .unwrap_or_else(|code: i32| Verdict::Wrong(format!("{outputs:?}: status {code}")))
    });
    { verdicts }.find(|verdict| !matches!(verdict, Verdict::Right)).unwrap_or(Verdict::Right)
}

fn main() -> Result<ExitCode> {
    let (mut path, mut least_share, mut only) = (None, 0.0, String::new());
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match &*argument {
            "--at-least" => {
                least_share = arguments.next().context(USAGE)?.parse().context(USAGE)?
            }
            "--only" => only = arguments.next().context(USAGE)?,
            _ if path.is_none() && !argument.starts_with('-') => path = Some(argument),
            _ => bail!(USAGE),
        }
    }
    let path = path.context(USAGE)?;
    let devices = client::devices().map_err(|code| anyhow!("no devices: status {code}"))?;
    let (names, devices): (Vec<_>, Vec<_>) = devices.into_iter().unzip();
    println!("devices: {}", names.join(", "));

    let (mut right, mut refused, mut wrong, mut unsupported) = (0, 0, 0, BTreeMap::new());
    let file = File::open(&path).with_context(|| format!("cannot read {path}"))?;
    for (number, line) in (1..).zip(BufReader::new(GzDecoder::new(file)).lines()) {
        let place = || format!("line {number} of {path}");
        // Python writes infinity as a word. This number is infinite in every type of the API.
        let line = line.with_context(place)?.replace("Infinity", "1e300");
        let case: Case = serde_json::from_str(&line).with_context(place)?;
        if !case.name.contains(&only) {
            continue;
        }
        match judge(&case, &devices) {
            Verdict::Right => right += 1,
            Verdict::Refused => refused += 1,
            Verdict::Unsupported(operation) => *unsupported.entry(operation).or_insert(0) += 1,
            Verdict::Wrong(how) => {
                println!("wrong: {}: {how}", case.name);
                wrong += 1;
            }
        }
    }
    unsupported
        .iter()
        .for_each(|(operation, count)| println!("unsupported: {count} at {operation}"));
    let unsupported: u32 = unsupported.values().sum();
    let total = right + refused + wrong + unsupported;
    let share = f64::from(right) / f64::from(total.max(1));
    println!(
        "{total} cases: {right} right ({:.1}%), {unsupported} unsupported, {refused} invalid and \
         refused, {wrong} wrong",
        share * 100.0
    );
    Ok(if wrong == 0 && share >= least_share { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
