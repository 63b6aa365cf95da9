//! An execution, which is prepared, computed once or many times, and then asked how that went.

mod argument;
mod run;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use argument::{Argument, Place};
pub use argument::{Buffer, Given};
pub use run::OutputShape;
use tenon::{EventKind, Profiler, RunOptions};

use crate::compilation::{Compiled, Side, deadline};
use crate::error::{Result, Status, bail, catching, ensure};
use crate::event::Event;
use crate::lock;
use crate::model::OperandType;

pub const DEFAULT_LOOP_TIMEOUT: Duration = Duration::from_secs(2);
pub const MAXIMUM_LOOP_TIMEOUT: Duration = Duration::from_secs(15);

/// A clone is the same execution. A computation holds one, so the client may free its own.
#[derive(Clone)]
pub struct Execution {
    compiled: Arc<Compiled>,
    state: Arc<Mutex<(Arc<Request>, Phase)>>,
}

enum Phase {
    Preparing,
    Computing,
    /// `None` after a failure, unless that was only a lack of room.
    Completed(Option<Report>),
}

#[derive(Clone)]
pub struct Request {
    inputs: Vec<Option<Argument>>,
    outputs: Vec<Option<Argument>>,
    pub timeout: Option<Duration>,
    pub loop_timeout: Duration,
    pub measures: bool,
    pub is_reusable: bool,
    may_be_padded: bool,
}

struct Report {
    shapes: Vec<OutputShape>,
    durations: Option<Durations>,
}

#[derive(Clone, Copy)]
pub struct Durations {
    /// In the backends' workloads.
    pub on_hardware: Duration,
    /// From the call that began the computation.
    pub in_driver: Duration,
    /// From when its dependencies had ended.
    pub in_driver_after_fences: Duration,
}

/// A computation that has begun.
struct Computation {
    execution: Execution,
    request: Arc<Request>,
    start: Instant,
    /// When its dependencies had ended.
    released: Instant,
    deadline: Option<Instant>,
}

impl Request {
    pub fn allow_padding(&mut self, allow: bool) -> Result {
        let is_unset = self.inputs.iter().chain(&self.outputs).all(Option::is_none);
        ensure!(is_unset, BadState, "padding must be chosen before any input or output is set");
        self.may_be_padded = allow;
        Ok(())
    }
}

impl Execution {
    pub fn new(compiled: Arc<Compiled>) -> Self {
        let request = Request {
            inputs: vec![None; compiled.graph.inputs.len()],
            outputs: vec![None; compiled.graph.outputs.len()],
            timeout: None,
            loop_timeout: DEFAULT_LOOP_TIMEOUT,
            measures: false,
            is_reusable: false,
            may_be_padded: false,
        };
        Self { compiled, state: Arc::new(Mutex::new((request.into(), Phase::Preparing))) }
    }

    pub fn edit(&self, change: impl FnOnce(&mut Request) -> Result) -> Result {
        match &mut *lock(&self.state) {
            (request, Phase::Preparing) => change(Arc::make_mut(request)),
            _ => bail!(BadState, "an execution cannot change once it has been started"),
        }
    }

    /// Sets a timeout or asks for durations.
    pub fn edit_timing(&self, change: impl FnOnce(&mut Request)) -> Result {
        self.compiled.check_one_device()?;
        self.edit(|request| {
            change(request);
            Ok(())
        })
    }

    pub fn set(
        &self,
        side: Side,
        index: usize,
        restated: Option<&OperandType>,
        given: Given,
    ) -> Result {
        self.edit(|request| {
            self.compiled.port(side, index)?;
            let Request { inputs, outputs, may_be_padded, .. } = request;
            let slot = &mut if side == Side::Input { inputs } else { outputs }[index];
            ensure!(slot.is_none(), BadState, "{side} {index} has been set already");
            let argument =
                Argument::new(&self.compiled, (side, index), restated, given, *may_be_padded);
            *slot = Some(argument.map_err(|error| error.about(format!("{side} {index}")))?);
            Ok(())
        })
    }

    /// `check` may refuse the request, which then stays as it is.
    fn begin(&self, check: impl FnOnce(&Request) -> Result) -> Result<Computation> {
        let (request, phase) = &mut *lock(&self.state);
        match phase {
            Phase::Computing => bail!(BadState, "the execution is being computed"),
            Phase::Completed(_) if !request.is_reusable => {
                bail!(BadState, "only a reusable execution can be computed again")
            }
            _ => {}
        }
        for (side, arguments) in [(Side::Input, &request.inputs), (Side::Output, &request.outputs)]
        {
            if let Some(index) = arguments.iter().position(Option::is_none) {
                bail!("{side} {index} has not been set");
            }
        }
        check(request)?;
        *phase = Phase::Computing;
        let (start, deadline) = (Instant::now(), deadline(request.timeout));
        let (execution, request) = (self.clone(), request.clone());
        Ok(Computation { execution, request, start, released: start, deadline })
    }

    pub fn compute(&self) -> Result {
        self.begin(|_| Ok(()))?.run()
    }

    pub fn start(&self) -> Result<Event> {
        let (event, signal) = Event::pending(false)?;
        self.begin(|_| Ok(()))?.enqueue(|result| signal.end(result));
        Ok(event)
    }

    /// Starts once `dependencies` have succeeded, and may take `timeout` from then on.
    pub fn start_after(
        &self,
        dependencies: Vec<Event>,
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let (event, signal) = Event::pending(true)?;
        let mut computation = self.begin(|request| {
            let is_known =
                |it: &Argument| it.declared.is_specified() || matches!(it.place, Place::Omitted);
            let has_shapes = request.outputs.iter().flatten().all(is_known);
            ensure!(has_shapes, "after fences, every output needs all its dimensions");
            timeout.map_or(Ok(()), |_| self.compiled.check_one_device())
        })?;
        let now = Some(Instant::now());
        let must_wait = dependencies.iter().any(|event| event.wait(now).is_none());
        let release = move || match Event::wait_for_all(&dependencies, computation.deadline) {
            Ok(()) => {
                computation.released = Instant::now();
                computation.deadline =
                    computation.deadline.into_iter().chain(deadline(timeout)).min();
                computation.enqueue(|result| signal.end(result));
            }
            Err(error) => signal.end(computation.end(Err(error))),
        };
        if !must_wait {
            release();
        } else if let Err(why) =
            std::thread::Builder::new().name("tenon-fences".into()).spawn(release)
        {
            // A queued run may not wait for another, so the wait needs a thread of its own.
            lock(&self.state).1 = Phase::Completed(None);
            return Err(Status::ResourceExhaustedTransient.because(why));
        }
        Ok(event)
    }

    fn report<T>(&self, read: impl FnOnce(&Report) -> Result<T>) -> Result<T> {
        match &lock(&self.state).1 {
            Phase::Completed(Some(report)) => read(report),
            Phase::Completed(None) => bail!(BadState, "the execution has failed"),
            _ => bail!(BadState, "the execution has not been completed"),
        }
    }

    pub fn output_shape(&self, index: usize) -> Result<OutputShape> {
        self.report(|report| {
            self.compiled.port(Side::Output, index)?;
            Ok(report.shapes[index].clone())
        })
    }

    pub fn durations(&self) -> Result<Durations> {
        let unmeasured =
            || Status::BadState.because("the execution was not measured, or has failed");
        self.report(|report| report.durations.ok_or_else(unmeasured))
    }
}

impl OutputShape {
    pub fn check_sufficient(&self, index: usize) -> Result {
        let Self { dimensions, is_sufficient } = self;
        ensure!(
            *is_sufficient,
            OutputInsufficientSize,
            "output {index} has no room for {dimensions:?}"
        );
        Ok(())
    }
}

impl Computation {
    /// Has one of the runtime's threads run it, and gives the result to `then` in any case.
    fn enqueue(self, then: impl FnOnce(Result) + Send + 'static) {
        let compiled = self.execution.compiled.clone();
        let job = Arc::new(Mutex::new(Some((self, then))));
        let queued = job.clone();
        let refusal = compiled.network.enqueue(compiled.priority, move || {
            if let Some((computation, then)) = lock(&queued).take() {
                then(computation.run());
            }
        });
        if let Some((error, (computation, then))) =
            refusal.err().and_then(|it| Some((it, lock(&job).take()?)))
        {
            then(computation.end(Err(error.into())));
        }
    }

    fn run(self) -> Result {
        let Self { execution: Execution { compiled, .. }, request, deadline, .. } = &self;
        let profiler = request.measures.then(Profiler::new);
        let options =
            RunOptions::new().priority(compiled.priority).loop_timeout(request.loop_timeout);
        let options = deadline.iter().copied().fold(options, RunOptions::deadline);
        let options = profiler.iter().fold(options, RunOptions::profiler);
        let [inputs, outputs] =
            [&request.inputs, &request.outputs].map(|all| Vec::from_iter(all.iter().flatten()));
        let shapes = catching(|| run::run(compiled, &inputs, &outputs, &options));
        let durations = profiler.map(|profiler| {
            let workloads =
                profiler.take_events().into_iter().filter(|it| it.kind == EventKind::Subgraph);
            let in_driver_after_fences = self.released.elapsed();
            // The workloads of several backends may overlap.
            let on_hardware =
                workloads.map(|it| it.duration).sum::<Duration>().min(in_driver_after_fences);
            Durations { on_hardware, in_driver_after_fences, in_driver: self.start.elapsed() }
        });
        self.end(shapes.map(|shapes| Report { shapes, durations }))
    }

    fn end(self, mut report: Result<Report>) -> Result {
        let result = report.as_ref().map_err(Clone::clone).and_then(|Report { shapes, .. }| {
            shapes.iter().enumerate().try_for_each(|(index, shape)| shape.check_sufficient(index))
        });
        if result.is_err() {
            report.iter_mut().for_each(|report| report.durations = None);
            for output in self.request.outputs.iter().flatten() {
                if let Place::Allocation(allocation) = &output.place {
                    allocation.clear();
                }
            }
        }
        lock(&self.execution.state).1 = Phase::Completed(report.ok());
        result
    }
}

/// The API's way to say that executions will follow each other quickly. A compilation keeps its
/// working memory and its imports anyway, so a burst only has the API's rules to keep.
pub struct Burst {
    compiled: Arc<Compiled>,
    in_use: Mutex<()>,
}

impl Burst {
    pub fn new(compiled: Arc<Compiled>) -> Self {
        Self { compiled, in_use: Mutex::new(()) }
    }

    pub fn compute(&self, execution: &Execution) -> Result {
        let is_ours = Arc::ptr_eq(&self.compiled, &execution.compiled);
        ensure!(is_ours, "the burst and the execution come from different compilations");
        let Ok(_in_use) = self.in_use.try_lock() else { bail!(BadState, "the burst is in use") };
        execution.compute()
    }
}
