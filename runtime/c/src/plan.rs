//! A plan's handle: where each layer runs at one set of shapes, and what the outputs are.

use std::ffi::c_char;

use tenon::TensorInfo;

use crate::arguments::{Store, array, borrow, destroy, pointer_to, query, result};
use crate::network::Network;
use crate::status::{Status, guard};
use crate::tensor::Tensor;

/// What a network does at one set of input shapes. It never changes.
pub struct Plan {
    layers: Vec<Layer>,
    outputs: Vec<Tensor>,
    _store: Store,
}

/// Why a backend does not run a layer. This struct never changes.
#[repr(C)]
pub struct Refusal {
    /// The backend's id, or the path of a plugin that did not get as far as giving one.
    pub backend: *const c_char,
    /// Its reason.
    pub reason: *const c_char,
}

/// A layer of the simplified model, and where it runs. It belongs to its plan, and may grow.
#[repr(C)]
pub struct Layer {
    /// The layer's name.
    pub name: *const c_char,
    /// Its kind, such as "Conv2d".
    pub kind: *const c_char,
    /// The id of the backend that runs it.
    pub backend: *const c_char,
    /// The number of its subgraph, which its backend runs as one workload.
    pub subgraph: usize,
    /// How many preferred backends do not run it.
    pub refusal_count: usize,
    /// The reason of each.
    pub refusals: *const Refusal,
}

impl Plan {
    /// Subgraphs are numbered on from one stage to the next.
    fn new(stages: &[tenon::Plan], output_count: usize) -> Self {
        let (mut store, mut layers, mut first_subgraph) = (Store::default(), Vec::new(), 0);
        for stage in stages {
            for (layer, place) in stage.graph().layers().iter().zip(stage.layers()) {
                let refusals = Vec::from_iter(place.refusals.iter().map(|refusal| Refusal {
                    backend: store.text(&*refusal.backend),
                    reason: store.text(&*refusal.reason),
                }));
                layers.push(Layer {
                    name: store.text(&*layer.name),
                    kind: store.text(layer.op.name()),
                    backend: store.text(&*place.backend),
                    subgraph: first_subgraph + place.subgraph,
                    refusal_count: refusals.len(),
                    refusals: store.array(refusals),
                });
            }
            first_subgraph += stage.subgraphs().len();
        }
        let last = stages.last().map(tenon::Plan::graph).into_iter();
        let infos = last.flat_map(|graph| graph.outputs().iter().map(|&id| graph.info(id)));
        let describe = |info: &TensorInfo| Tensor::without_data(info, &mut store);
        let outputs = infos.take(output_count).map(describe).collect();
        Self { layers, outputs, _store: store }
    }
}

/// Does what `tenon_network_prepare` does, and gives the plan. With no inputs, it is the plan for
/// the model's default shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_plan(
    network: *const Network,
    inputs: *const Tensor,
    input_count: usize,
    plan: *mut *mut Plan,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (plan, network) = unsafe { (result(plan, "plan")?, borrow(network, "network")?) };
        // SAFETY: as above.
        let stages = match unsafe { array(inputs, input_count, "inputs") }? {
            [] => network.inner.plans()?,
            // SAFETY: as above.
            inputs => unsafe { network.prepare(inputs) }?,
        };
        *plan = Box::into_raw(Box::new(Plan::new(&stages, network.inner.outputs().len())));
        Ok(())
    })
}

/// Frees the handle, which may be NULL. The network stays prepared for those shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_plan_destroy(plan: *mut Plan) {
    // SAFETY: the header's rules.
    unsafe { destroy(plan) }
}

/// How many layers the plan has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_plan_layer_count(plan: *const Plan, count: *mut usize) -> Status {
    let read = |it: &Plan| Ok(it.layers.len());
    // SAFETY: the header's rules.
    unsafe { query((plan, "plan"), (count, "count"), read) }
}

/// One of them. A layer comes after those whose results it reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_plan_layer(
    plan: *const Plan,
    index: usize,
    layer: *mut *const Layer,
) -> Status {
    let read = |it: &Plan| pointer_to(&it.layers, index, "layer");
    // SAFETY: the header's rules.
    unsafe { query((plan, "plan"), (layer, "layer"), read) }
}

/// The type, shape and size that one of the model's outputs has in this plan. Its `data` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_plan_output(
    plan: *const Plan,
    index: usize,
    output: *mut *const Tensor,
) -> Status {
    let read = |it: &Plan| pointer_to(&it.outputs, index, "output");
    // SAFETY: the header's rules.
    unsafe { query((plan, "plan"), (output, "output"), read) }
}
