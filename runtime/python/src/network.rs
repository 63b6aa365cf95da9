//! A loaded model. What it gives are tuples, in the order of the Python classes' fields.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::{Bound, Py, PyAny, PyResult, Python};
use pyo3::types::PyString;
use pyo3::{IntoPyObject, pyclass, pymethods};
use tenon::graph::{Granularity, Layer};
use tenon::{
    Dimension, Fallback, LayerPlacement, Plan, ProfileEvent, Refusal, Session, TensorView,
};

use crate::arrays::{exact_feed, to_array};
use crate::call::{detached, raise};
use crate::memory::{Borrowed, Output};
use crate::outputs::OutputPool;
use crate::signals::SlowToDrop;
use crate::state::State;

type Arrays<'py> = Vec<Bound<'py, PyAny>>;
/// The name, data type, shape and quantization.
pub type Port = (String, String, Option<Vec<Option<Axis>>>, Option<Quantization>);
/// The scales, zero points, axis and block size.
type Quantization = (Vec<f32>, Vec<i32>, Option<usize>, Option<usize>);
/// The name, kind, backend, and the reason of each backend that refused.
type Placed = (String, String, String, Vec<(String, String)>);
/// The kind, name, detail, backend, and the start and duration in seconds.
type Event = (String, String, String, String, f64, f64);

#[derive(IntoPyObject)]
pub enum Axis {
    Size(usize),
    Name(String),
}

thread_local! {
    /// The network that this thread is inside a call of.
    static ENTERED: Cell<*const Network> = const { Cell::new(std::ptr::null()) };
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Network {
    /// Only for a model with state. It goes first, so that `network` does the unloading.
    state: Option<State>,
    network: SlowToDrop<tenon::Network>,
    input_names: Vec<Py<PyString>>,
    outputs: OutputPool,
    /// Whether a plugin in this process may have threads or a driver, which a fork would lose.
    has_plugin: bool,
    /// How many calls are under way. Changed only with the GIL, which a fork also needs.
    calls: AtomicUsize,
    /// Whether a run may have changed the state since the last reset.
    has_run: AtomicBool,
}

impl Network {
    pub fn new(
        py: Python<'_>,
        network: SlowToDrop<tenon::Network>,
        has_state: bool,
        has_plugin: bool,
    ) -> Self {
        let state = has_state.then(|| State::new(network.session()));
        let name = |port: &tenon::Port| PyString::intern(py, &port.name).unbind();
        let input_names = network.inputs().iter().map(name).collect();
        let (outputs, calls, has_run) = Default::default();
        Self { state, network, input_names, outputs, has_plugin, calls, has_run }
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        borrowed: &[Borrowed],
        work: impl FnOnce(&[TensorView<'_>]) -> tenon::Result<T> + Send,
    ) -> PyResult<T> {
        let views = borrowed.iter().zip(self.network.inputs());
        let views = views.map(|(array, port)| array.view(port.data_type));
        let views = views.collect::<Result<Vec<_>, _>>().map_err(raise)?;
        // It might wait for a lock that the call beneath it holds.
        if ENTERED.get() == self {
            let message = "a signal handler cannot use the session whose call it has interrupted";
            return Err(PyRuntimeError::new_err(message));
        }
        let outer = ENTERED.replace(self);
        self.calls.fetch_add(1, Ordering::Relaxed);
        let result = detached(py, || work(&views));
        self.calls.fetch_sub(1, Ordering::Relaxed);
        ENTERED.set(outer);
        result
    }

    /// For a model without state any session will do, so threads need not take turns.
    fn with_session<T>(
        &self,
        work: impl FnOnce(&mut Session) -> tenon::Result<T>,
    ) -> tenon::Result<T> {
        match &self.state {
            Some(state) => state.with_session(work),
            None => work(&mut self.network.session()),
        }
    }

    fn plans_for(&self, py: Python<'_>, arrays: &Arrays<'_>) -> PyResult<Vec<Plan>> {
        self.call(py, &borrow(arrays)?, |inputs| {
            self.with_session(|session| session.plans_for(inputs))
        })
    }

    fn run_on<'py>(&self, py: Python<'py>, inputs: &[Borrowed]) -> PyResult<Arrays<'py>> {
        let outputs = self.call(py, inputs, |inputs| match &self.state {
            Some(state) => {
                let outputs = state.with_session(|session| {
                    self.has_run.store(true, Ordering::Relaxed);
                    session.run(inputs)
                })?;
                Ok(outputs.into_iter().map(Output::from).collect())
            }
            None => Output::of_run(&self.network, inputs, &self.outputs),
        })?;
        outputs.into_iter().map(|output| to_array(py, output)).collect()
    }
}

fn borrow(arrays: &Arrays<'_>) -> PyResult<Vec<Borrowed>> {
    arrays.iter().map(Borrowed::new).collect()
}

#[pymethods]
impl Network {
    fn inputs(&self) -> Vec<Port> {
        self.network.inputs().iter().map(port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.network.outputs().iter().map(port).collect()
    }

    fn run<'py>(&self, py: Python<'py>, arrays: Arrays<'py>) -> PyResult<Arrays<'py>> {
        self.run_on(py, &borrow(&arrays)?)
    }

    /// Gives `None`, and does nothing, unless the feed needs no conversion.
    fn run_exact<'py>(&self, feed: &Bound<'py, PyAny>) -> PyResult<Option<Arrays<'py>>> {
        let inputs = exact_feed(feed, &self.input_names, self.network.inputs());
        inputs.map(|inputs| self.run_on(feed.py(), &inputs)).transpose()
    }

    fn prepare(&self, py: Python<'_>, shapes: Vec<Vec<usize>>) -> PyResult<()> {
        self.call(py, &[], |_| self.network.prepare(&shapes).map(drop))
    }

    fn prepare_like(&self, py: Python<'_>, arrays: Arrays<'_>) -> PyResult<()> {
        self.plans_for(py, &arrays).map(drop)
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, &[], |_| {
            self.with_session(|session| {
                session.reset();
                self.has_run.store(false, Ordering::Relaxed);
                Ok(())
            })
        })
    }

    fn cache_length(&self, py: Python<'_>) -> PyResult<usize> {
        self.call(py, &[], |_| self.with_session(|session| Ok(session.cache_length())))
    }

    fn truncate_cache(&self, py: Python<'_>, length: usize) -> PyResult<()> {
        self.call(py, &[], |_| self.with_session(|session| session.truncate_cache(length)))
    }

    fn profile(&self, py: Python<'_>, arrays: Arrays<'_>) -> PyResult<Vec<Event>> {
        let (_, events) = self.call(py, &borrow(&arrays)?, |inputs| {
            self.with_session(|session| session.profile(inputs))
        })?;
        let event = |ProfileEvent { kind, name, detail, backend, start, duration, .. }| {
            let kind = format!("{kind:?}").to_lowercase();
            (kind, name, detail, backend, start.as_secs_f64(), duration.as_secs_f64())
        };
        Ok(events.into_iter().map(event).collect())
    }

    /// For these inputs, or else for the model's own shapes.
    fn placement(&self, py: Python<'_>, arrays: Option<Arrays<'_>>) -> PyResult<Vec<Placed>> {
        let plans = match arrays {
            Some(arrays) => self.plans_for(py, &arrays)?,
            None => self.call(py, &[], |_| self.network.plans())?,
        };
        let placed = |(layer, place): (&Layer, &LayerPlacement)| {
            let refusals = reasons(&place.refusals);
            (layer.name.to_string(), layer.op.name().into(), place.backend.clone(), refusals)
        };
        let layers = plans.iter().flat_map(|plan| plan.graph().layers().iter().zip(plan.layers()));
        Ok(layers.map(placed).collect())
    }

    fn fallbacks(&self, py: Python<'_>) -> PyResult<Vec<Placed>> {
        let layers = self.call(py, &[], |_| Ok(self.network.fallbacks()))?;
        let placed = |Fallback { name, kind, backend, refusals, .. }| {
            (name, kind, backend, reasons(&refusals))
        };
        Ok(layers.into_iter().map(placed).collect())
    }

    /// A call that was under way may have held a lock, which nobody in the child would release.
    fn survives_fork(&self) -> bool {
        !self.has_plugin && self.calls.load(Ordering::Relaxed) == 0
    }

    /// Safe to ask in a forked child, where `cache_length` could wait for a thread that is gone.
    fn may_hold_state(&self, has_cache: bool) -> bool {
        let is_emptied = has_cache && self.state.as_ref().is_some_and(State::is_idle_and_empty);
        self.has_run.load(Ordering::Relaxed) && !is_emptied
    }

    /// Keeps it from ever being unloaded, in a forked child that lacks the threads for that.
    fn abandon(this: Bound<'_, Self>) {
        std::mem::forget(this);
    }
}

fn reasons(refusals: &[Refusal]) -> Vec<(String, String)> {
    refusals.iter().map(|refusal| (refusal.backend.clone(), refusal.reason.clone())).collect()
}

pub fn port(port: &tenon::Port) -> Port {
    let axis = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Some(Axis::Size(*size)),
        Dimension::Variable { name, .. } => (!name.is_empty()).then(|| Axis::Name(name.clone())),
    };
    let shape = port.dimensions.as_ref().map(|dimensions| dimensions.iter().map(axis).collect());
    let quantization = port.quantization.as_ref().map(|quantization| {
        let (axis, block_size) = match quantization.granularity() {
            Granularity::Axis(axis) => (Some(axis), None),
            Granularity::Block { axis, size } => (Some(axis), Some(size)),
            _ => (None, None),
        };
        (quantization.scales().to_vec(), quantization.zero_points().to_vec(), axis, block_size)
    });
    (port.name.clone(), port.data_type.to_string(), shape, quantization)
}
