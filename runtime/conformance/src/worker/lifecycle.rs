//! Takes a backend through the orders of calls that the ABI allows.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use tenon::graph::layers::Custom;
use tenon::graph::{Constant, GraphBuilder};
use tenon::{Cancellation, Input, Network, Output, RunOptions, Runtime, Tensor};

use super::guarded::Transient;
use super::oracle::Oracle;
use super::rebuild::{add_inputs, with_constants};
use super::subject::{BackendUnderTest, not_loaded};
use super::{CaseResult, fail, join, process, skip};
use crate::Fault;
use crate::generate::Case;
use crate::protocol::{Outcome, enter, enter_slow};
use crate::recipe::Scenario;

/// The first loads may fill a backend's pools and caches.
const WARM_UPS: usize = 2;
const RELOADS: usize = 8;

struct Lifecycle<'a> {
    subject: &'a BackendUnderTest<'a>,
    case: &'a Case,
    oracles: [Oracle<'a>; 2],
}

pub(super) fn run(scenario: Scenario, subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let life =
        Lifecycle { subject, case, oracles: [0, 1].map(|set| Oracle::new(subject, case, set)) };
    if life.oracles.iter().any(Oracle::must_fail) {
        return skip("its runs must fail");
    }
    match scenario {
        Scenario::Order => life.order(),
        Scenario::Reload => life.reload(),
        Scenario::Instances => life.instances(),
        Scenario::Cancel => life.cancel(),
        Scenario::Compiled => life.compiled(),
        Scenario::Threads => life.threads(),
        Scenario::Deferred => life.deferred(),
        Scenario::Light => life.light(),
        _ => life.fork(),
    }
}

/// Does `work` on a new thread, and waits for it.
fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| join(scope.spawn(work)))
}

fn blame<T>(doing: &str, tried: CaseResult<T>) -> CaseResult<T> {
    super::blame(Fault::Lifecycle, doing, tried)
}

impl Lifecycle<'_> {
    fn load(&self, runtime: &Runtime, doing: &str) -> CaseResult<Network> {
        enter_slow(doing);
        blame(doing, self.subject.load_in(runtime, &self.case.graph))
    }

    fn ask(&self, network: &Network, doing: &str) -> CaseResult {
        enter(doing);
        blame(doing, self.oracles.iter().try_for_each(|oracle| oracle.ask(network)))
    }

    fn order(&self) -> CaseResult {
        let runtime = &self.subject.runtime;
        drop(self.load(runtime, "loading and unloading without a run")?);
        let first = elsewhere(|| self.load(runtime, "loading on another thread"))?;
        let second = self.load(runtime, "loading a second network")?;
        first.release_memory();
        self.ask(&first, "running the first of two networks")?;
        self.ask(&second, "running the second of two networks")?;
        enter("releasing working memory");
        first.release_memory();
        self.ask(&first, "running after working memory was released")?;
        enter("unloading the older of two networks, on another thread");
        elsewhere(|| drop(first));
        self.ask(&second, "running after an older network was unloaded")?;
        enter("running with a profile");
        let inputs = Vec::from_iter(self.oracles[0].inputs.iter().map(Tensor::view));
        let profiled = second.profile(&inputs).map(|(outputs, _)| outputs);
        blame("running with a profile", self.oracles[0].judge(&profiled))
    }

    fn reload(&self) -> CaseResult {
        let mut held = Vec::new();
        for _ in 0..WARM_UPS + RELOADS {
            let network = self.load(&self.subject.runtime, "loading again")?;
            self.ask(&network, "running after a reload")?;
            enter("unloading");
            drop(network);
            let [threads, descriptors] = process::resources();
            held.push([self.subject.watch.live_bytes(), threads, descriptors]);
        }
        let held = &held[WARM_UPS..];
        for (index, what) in
            ["bytes of the host's memory", "threads", "descriptors"].iter().enumerate()
        {
            if held.is_sorted_by(|earlier, later| earlier[index] < later[index]) {
                let each = (held[RELOADS - 1][index] - held[0][index]) / (RELOADS - 1);
                return fail(
                    Fault::Leak,
                    format!("each load and unload leaves {each} more {what}"),
                );
            }
        }
        Ok(())
    }

    fn instances(&self) -> CaseResult {
        let own = self.load(&self.subject.runtime, "loading")?;
        for _ in 0..3 {
            let before = self.subject.watch.live_bytes();
            enter_slow("starting another instance");
            let runtime = self.subject.another(|builder| builder)?;
            let network = self.load(&runtime, "loading in another instance")?;
            drop(runtime);
            self.ask(&network, "running in another instance")?;
            enter("destroying another instance");
            drop(network);
            if let kept @ 1.. = self.subject.watch.live_bytes().saturating_sub(before) {
                let message =
                    format!("a destroyed instance keeps {kept} bytes of the host's memory");
                return fail(Fault::Leak, message);
            }
            self.ask(&own, "running after another instance was destroyed")?;
        }
        Ok(())
    }

    fn cancel(&self) -> CaseResult {
        let (graph, runtime, cancellation) =
            (&self.case.graph, &self.subject.runtime, Cancellation::new());
        enter_slow("loading, which is cancelled");
        let trigger = cancellation.clone();
        let options = self.subject.options(graph).cancellation(&cancellation);
        let options = options.on_progress(move |_, _| trigger.cancel());
        drop(runtime.load_with(graph.clone(), &options));
        cancellation.cancel();
        drop(runtime.load_with(graph.clone(), &options));

        let network = self.load(runtime, "loading after a load that failed")?;
        self.ask(&network, "running after a load that failed")?;
        let (oracle, start) = (&self.oracles[0], Instant::now());
        let mut results = oracle.put_to(&network).unwrap_or_default();
        let usual = start.elapsed();
        // Deadlines fall before, within and after the run. It may finish, but only if it is right.
        for eighths in 0..12 {
            enter("running past a deadline");
            let mut inputs = Vec::from_iter(oracle.inputs.iter().map(|x| Input::Tensor(x.view())));
            results.iter_mut().for_each(|result| result.bytes_mut().fill(0));
            let mut outputs =
                Vec::from_iter(results.iter_mut().map(|y| Output::Tensor(y.view_mut())));
            let options = RunOptions::new().deadline(Instant::now() + usual * eighths / 8);
            match network.run_with(&mut inputs, &mut outputs, &options) {
                Err(tenon::Error::Cancelled) => {}
                ended => blame(
                    "running past a deadline",
                    oracle.judge(&ended.map(|()| results.clone())),
                )?,
            }
            self.ask(&network, "running after a cancelled run")?;
        }
        Ok(())
    }

    fn compiled(&self) -> CaseResult {
        const DOING: &str = "compiling ahead of time, and loading that in another instance";
        enter_slow(DOING);
        let folder = tempfile::tempdir().map_err(|error| Outcome::Skipped(error.to_string()))?;
        let (graph, file) = (&self.case.graph, folder.path().join("compiled"));
        let options = self.subject.options(graph);
        let compiler = self.subject.another(|builder| builder.compile_only(true))?;
        let written = compiler.compile(graph.clone(), &options, &file);
        drop(compiler);
        let options = options.compiled(&file);
        let loaded = written.and_then(|()| self.subject.runtime.load_with(graph.clone(), &options));
        self.ask(
            &blame(DOING, loaded.or_else(not_loaded))?,
            "running what was compiled ahead of time",
        )
    }

    fn threads(&self) -> CaseResult {
        let with = |threads: usize, doing: &str| {
            enter_slow(doing);
            let runtime = self.subject.another(|builder| builder.threads(threads))?;
            self.ask(&self.load(&runtime, doing)?, doing)
        };
        with(1, "working with one thread")?;
        with(5, "working with five threads")?;
        elsewhere(|| {
            process::keep_to_one_processor();
            with(0, "working on one allowed processor")
        })
    }

    /// Each constant is made when the backend loads it, and is unmapped when it is released.
    fn deferred(&self) -> CaseResult {
        const DOING: &str = "loading constants that it must ask for";
        let graph = with_constants(&self.case.graph, |operand, constant| {
            let (bytes, info) = (constant.bytes()?.to_vec(), operand.info.clone());
            Ok(Constant::deferred(None, info, move || Ok(Arc::new(Transient::holding(&bytes)))))
        });
        let graph = graph.or_else(|error| skip(error.to_string()))?;
        enter_slow(DOING);
        self.ask(
            &blame(DOING, self.subject.load(&graph))?,
            "running on constants that it asked for",
        )
    }

    /// The host may offer such a backend a whole graph without asking about its layers.
    fn light(&self) -> CaseResult {
        let (graph, mut builder) = (&self.case.graph, GraphBuilder::new());
        let unknown = Custom::new().operator("NoBackendHasThisOperator".into());
        let longer = add_inputs(&mut builder, graph).and_then(|inputs| {
            let last = builder.inline(graph, &inputs)?[0];
            let info = builder.info(last).clone();
            let outputs = builder.add_declared(unknown, &[last], vec![info])?;
            builder.finish(&outputs)
        });
        let longer = longer.or_else(|error| skip(error.to_string()))?;
        if self.subject.accepts(&longer).is_ok() {
            return skip("it accepts any custom operator");
        }
        enter_slow("being offered a graph with a layer that it refuses");
        match self.subject.load(&longer) {
            Ok(_) => fail(Fault::Lifecycle, "it makes a workload of a layer that it refuses"),
            Err(_) => Ok(()),
        }
    }

    fn fork(&self) -> CaseResult {
        enter_slow("starting another instance");
        let runtime = self.subject.another(|builder| builder.threads(2))?;
        let network = self.load(&runtime, "loading")?;
        self.ask(&network, "running")?;
        enter("running and unloading in a forked child");
        // It may refuse there, with an error. It may not hang, crash or be wrong.
        let child = process::in_fork(|| {
            let answer = self.oracles[0].put_to(&network);
            let is_right = answer.is_err() || self.oracles[0].judge(&answer).is_ok();
            drop((network, runtime));
            is_right
        });
        match child {
            None => skip("this system does not fork"),
            Some(false) => fail(Fault::Lifecycle, "a forked child crashes or gets a wrong result"),
            Some(true) => Ok(()),
        }
    }
}
