//! A loaded model. What it gives are tuples, in the order of the Python classes' fields.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::{Bound, PyAny, PyResult, Python};
use pyo3::{IntoPyObject, pyclass, pymethods};
use tenon::graph::{Granularity, Layer};
use tenon::{Dimension, Fallback, LayerPlacement, ProfileEvent, Refusal, Tensor, TensorView};

use crate::call::{detached, raise};
use crate::memory::{Borrowed, Memory};
use crate::signals::SlowToDrop;
use crate::state::State;

/// The name, data type, shape and quantization.
pub type Port = (String, String, Option<Vec<Option<Axis>>>, Option<Quantization>);
/// The scales, zero points, axis and block size.
type Quantization = (Vec<f32>, Vec<i32>, Option<usize>, Option<usize>);
/// The shape, data type and bytes.
type Output = (Vec<usize>, String, Memory);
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
    /// Only for a model with recurrent state. It goes first, so that `network` does the unloading.
    state: Option<State>,
    network: SlowToDrop<tenon::Network>,
    /// Whether a plugin in this process may have threads or a driver, which a fork would lose.
    has_plugin: bool,
    /// How many calls are under way. Changed only with the GIL, which a fork also needs.
    calls: AtomicUsize,
}

impl Network {
    pub fn new(network: tenon::Network, has_state: bool, has_plugin: bool) -> Self {
        let state = has_state.then(|| State::new(network.session()));
        Self { state, network: network.into(), has_plugin, calls: AtomicUsize::new(0) }
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        arrays: &[Bound<'_, PyAny>],
        work: impl FnOnce(&[TensorView<'_>]) -> tenon::Result<T> + Send,
    ) -> PyResult<T> {
        let borrowed = arrays.iter().map(Borrowed::new).collect::<PyResult<Vec<_>>>()?;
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
}

#[pymethods]
impl Network {
    fn inputs(&self) -> Vec<Port> {
        self.network.inputs().iter().map(port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.network.outputs().iter().map(port).collect()
    }

    fn run(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>) -> PyResult<Vec<Output>> {
        let outputs = self.call(py, &arrays, |inputs| match &self.state {
            Some(state) => state.with_session(|session| session.run(inputs)),
            None => self.network.run(inputs),
        })?;
        let output = |tensor: Tensor| {
            (tensor.info().shape().to_vec(), tensor.info().data_type().to_string(), tensor.into())
        };
        Ok(outputs.into_iter().map(output).collect())
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        let Some(state) = &self.state else { return Ok(()) };
        self.call(py, &[], |_| {
            state.with_session(|session| {
                session.reset();
                Ok(())
            })
        })
    }

    fn profile(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>) -> PyResult<Vec<Event>> {
        let (_, events) = self.call(py, &arrays, |inputs| self.network.profile(inputs))?;
        let event = |ProfileEvent { kind, name, detail, backend, start, duration, .. }| {
            let kind = format!("{kind:?}").to_lowercase();
            (kind, name, detail, backend, start.as_secs_f64(), duration.as_secs_f64())
        };
        Ok(events.into_iter().map(event).collect())
    }

    /// For these inputs, or else for the model's own shapes.
    fn placement(
        &self,
        py: Python<'_>,
        arrays: Option<Vec<Bound<'_, PyAny>>>,
    ) -> PyResult<Vec<Placed>> {
        let plans = match arrays {
            Some(arrays) => self.call(py, &arrays, |inputs| self.network.plans_for(inputs))?,
            None => vec![self.call(py, &[], |_| self.network.plan())?],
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
        let placed = |Fallback { name, kind, refusals, .. }| {
            (name, kind, "CpuRef".into(), reasons(&refusals))
        };
        Ok(layers.into_iter().map(placed).collect())
    }

    /// A call that was under way may have held a lock, which nobody in the child would release.
    fn survives_fork(&self) -> bool {
        !self.has_plugin && self.calls.load(Ordering::Relaxed) == 0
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
