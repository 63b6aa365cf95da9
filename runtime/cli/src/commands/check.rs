//! `tenon check`: the conformance suite, and the child process in which it runs.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tenon_conformance::{Check, Progress, Report};

use super::Verdict;
use crate::arguments::{RuntimeArguments, parse};
use crate::files::drafts::{Drafts, Sources};
use crate::report::text::{counted, json};
use crate::report::{conformance, junit};
use crate::session::runtime_builder;
use crate::streams;

/// How often a line tells of progress where there is no terminal to draw a bar on.
const QUIET_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct CheckArguments {
    /// The backend's library
    #[arg(value_name = "PLUGIN_FILE")]
    plugin: PathBuf,
    /// Check only these layers, `chains` or `known`, each perhaps in one data type
    #[arg(long, value_name = "FAMILY[:TYPE],…", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out a family, a group or a failure's case, as the report names it
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Also run the cases of custom operators in this file
    #[arg(long, value_name = "FILE.json")]
    cases: Vec<PathBuf>,
    /// Run only this case, as a failure's report names it
    #[arg(long, value_name = "CASE", conflicts_with_all = ["only", "skip", "seed", "effort"])]
    replay: Option<String>,
    /// Draw other cases
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Multiply the number of cases by this
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse::not_negative)]
    effort: f64,
    /// End after this long, and list what is left; 0 gives each group one case
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = parse::seconds_or_zero)]
    budget: Duration,
    /// A call that takes longer is a hang
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse::seconds)]
    timeout: Duration,
    /// The same, for starting the backend and for compiling
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = parse::seconds)]
    compile_timeout: Duration,
    /// Stop after this many failures
    #[arg(long, value_name = "N", default_value = "50")]
    max_failures: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE.xml")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    backend: WorkerArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Backend")]
pub struct WorkerArguments {
    /// Set an option that `tenon backends` lists
    #[arg(long = "option", value_name = "BACKEND.KEY=VALUE", value_parser = parse::option)]
    options: Vec<(String, String)>,
    /// How many threads compute [default: as many as the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Reach the backend as `--isolate` does elsewhere: through a helper process
    #[arg(long)]
    isolate: bool,
}

impl WorkerArguments {
    /// These arguments as command-line flags.
    fn words(&self) -> Vec<String> {
        let options = self.options.iter().map(|(key, value)| format!("--option={key}={value}"));
        let threads = self.threads.map(|count| format!("--threads={count}"));
        options.chain(threads).chain(self.isolate.then(|| "--isolate".into())).collect()
    }
}

pub fn execute(arguments: &CheckArguments) -> Result<String> {
    let CheckArguments { plugin, backend, .. } = arguments;
    let metadata =
        plugin.metadata().with_context(|| format!("cannot read {}", plugin.display()))?;
    ensure!(metadata.is_file(), "{} is not a file; give the plugin's library", plugin.display());
    let mut sources = Sources::default();
    sources.add("the plugin", Some(plugin));
    arguments.cases.iter().for_each(|file| sources.add("--cases", Some(file)));
    arguments.junit.iter().try_for_each(|path| sources.check(path))?;
    let mut worker = crate::THIS_PROGRAM.get().cloned().unwrap_or_default();
    worker.push("check-worker".into());
    worker.extend(backend.words().into_iter().map(OsString::from));

    let mut check = Check::new(plugin, worker);
    (check.seed, check.effort) = (arguments.seed, arguments.effort);
    (check.only, check.cases) = (arguments.only.clone(), arguments.cases.clone());
    (check.budget, check.timeout) = (arguments.budget, arguments.timeout);
    check.compile_timeout = arguments.compile_timeout;
    check.most_failures = arguments.max_failures.get();
    check.skip.clone_from(&arguments.skip);
    check.replay.clone_from(&arguments.replay);
    let report = check.run(&mut progress())?;

    if let Some(why) = report.cut_short.as_ref().filter(|_| report.passed()) {
        tracing::warn!("the check is incomplete, since {why}");
    }

    let replay = |case: &str| replay_command(arguments, case);
    let results = match arguments.json {
        true => json(&conformance::json(&report, &replay)?),
        false => conformance::text(&report, &replay),
    };
    let written = arguments.junit.as_ref().map_or(Ok(()), |path| {
        let mut drafts = Drafts::new(&sources);
        drafts.add(path, junit::encode(&report, &replay)?)?;
        drafts.commit()
    });
    match (written, complaint(&report)) {
        (Ok(()), None) => Ok(results),
        (Ok(()), Some(complaint)) => Err(Verdict { results, complaint }.into()),
        (Err(error), _) => Err(Verdict { results, complaint: format!("{error:#}") }.into()),
    }
}

fn complaint(report: &Report) -> Option<String> {
    let id = &report.backend.id;
    (!report.passed()).then(|| match report.failed_cases() {
        0 if !report.is_complete() => format!("no case of {id} was run; see what was not tried"),
        0 => format!("{id} accepts nothing; if it has only custom operators, give --cases"),
        count => format!("{id} fails {}", counted(count, "case")),
    })
}

fn replay_command(arguments: &CheckArguments, case: &str) -> String {
    let mut words = vec!["tenon".into(), "check".into(), arguments.plugin.display().to_string()];
    words.extend(arguments.backend.words());
    words.extend(arguments.cases.iter().map(|file| format!("--cases={}", file.display())));
    words.extend(["--replay".into(), case.into()]);
    let quote = |word: String| shell_escape::escape(word.into()).into_owned();
    Vec::from_iter(words.into_iter().map(quote)).join(" ")
}

/// A bar on a terminal, and elsewhere a line now and then.
fn progress() -> impl FnMut(Progress<'_>) {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {elapsed} {msg:32}");
    let style = style.expect("the template is valid");
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut next_line = QUIET_TIME;
    move |Progress { done, planned, failed, family, .. }| {
        if !bar.is_hidden() {
            bar.set_length(planned as u64);
            bar.set_position(done as u64);
            bar.set_message(format!("{failed} failed; {family}"));
        } else if bar.elapsed() > next_line {
            next_line = bar.elapsed() + QUIET_TIME;
            streams::note(&format!("{done} of {planned} cases, {failed} failed; {family}\n"));
        }
    }
}

pub fn serve(arguments: &WorkerArguments) -> Result<String> {
    let (options, threads) = (arguments.options.clone(), arguments.threads);
    let runtime = RuntimeArguments {
        options,
        threads,
        isolate: Some(arguments.isolate.to_string()),
        // The check's own time limits decide what is a hang.
        isolate_timeout: Some("1e6".into()),
        ..RuntimeArguments::default()
    };
    runtime_builder(&runtime).map(drop)?;
    tenon_conformance::serve(&|| {
        runtime_builder(&runtime).expect("these flags have just been parsed")
    });
    Ok(String::new())
}
