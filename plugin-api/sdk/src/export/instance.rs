//! The entries that take a backend instance.

use tenon_abi::{
    self as abi, TenonCapabilities, TenonGraph, TenonMessage, TenonOptimization, TenonOptionValue,
    TenonSetup, TenonStatus, TenonTensorSink, Void,
};
use tenon_graph::{Graph, Layer, TensorId};

use super::guard::{self, guard, into_raw};
use super::reply_level;
use crate::optimization::Substitution;
use crate::options::{OptionValue, run_time_property};
use crate::wire::{
    self, DecodedGraph, EncodedCapabilities, EncodedGraph, EncodedTensor, c_string, decode_graph,
};
use crate::{Backend, Error, Host, OptionInfo, Options, Result, Setup};

struct Instance<B> {
    backend: B,
    capabilities: EncodedCapabilities,
}

unsafe fn instance<'a, B>(raw: *mut Void) -> &'a Instance<B> {
    // SAFETY: the host passes what `create` gave it, until `destroy`.
    unsafe { &*raw.cast() }
}

pub(super) unsafe extern "C" fn create<B: Backend>(
    setup: *const TenonSetup,
    created: *mut *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract, by which there is one value for each declared option.
    unsafe {
        guard(message, || {
            let setup = &*setup;
            let values = wire::slice(setup.options, B::INFO.options.len() as u64);
            let value = |(option, value): (&OptionInfo, &TenonOptionValue)| OptionValue {
                declared: *option,
                text: wire::string(value.text),
                integer: value.integer,
                real: value.real,
            };
            let backend = B::create(Setup {
                host: Host::retain(&*setup.services),
                options: Options(B::INFO.options.iter().zip(values).map(value).collect()),
                compile_only: setup.flags & abi::TENON_SETUP_COMPILE_ONLY != 0,
            })?;
            let mut capabilities = backend.capabilities();
            capabilities.properties.extend(run_time_property(B::INFO.options));
            let capabilities = EncodedCapabilities::new(capabilities);
            *created = into_raw(Instance { backend, capabilities });
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn destroy<B: Backend>(raw: *mut Void) {
    // SAFETY: the contract.
    unsafe { guard::destroy::<Instance<B>>(raw) }
}

pub(super) unsafe extern "C" fn describe<B: Backend>(raw: *mut Void, out: *mut TenonCapabilities) {
    // SAFETY: the contract.
    unsafe { instance::<B>(raw).capabilities.write(&mut *out) }
}

pub(super) unsafe extern "C" fn notify<B: Backend>(
    raw: *mut Void,
    event: u32,
    network: u64,
    outcome: TenonStatus,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || {
            let Some(context) = instance::<B>(raw).backend.context() else { return Ok(()) };
            match event {
                abi::TENON_EVENT_BEFORE_LOAD => context.before_load(network)?,
                abi::TENON_EVENT_AFTER_LOAD => {
                    context.after_load(network, outcome == abi::TENON_OK)
                }
                abi::TENON_EVENT_AFTER_RUN => context.after_run(network, outcome == abi::TENON_OK),
                abi::TENON_EVENT_BEFORE_UNLOAD => context.before_unload(network),
                abi::TENON_EVENT_AFTER_UNLOAD => context.after_unload(network),
                _ => {}
            }
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn create_network<B: Backend>(
    raw: *mut Void,
    network: u64,
    created: *mut *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || {
            *created = into_raw(instance::<B>(raw).backend.workload_factory(network)?);
            Ok(())
        })
    }
}

/// The graph is validated again with this library's shape rules. If they reject it, the layer is
/// refused as unsupported, and so goes to the next backend.
unsafe fn ask_about_layer<T>(
    graph: *const TenonGraph,
    question: impl FnOnce(&Graph, &Layer) -> Result<T>,
) -> Result<T> {
    // SAFETY: the callers pass the host's graph.
    let decoded = unsafe { decode_graph(&*graph) };
    let graph = decoded.map_err(|error| Error::unsupported(error.to_string()))?.graph;
    question(&graph, graph.layers().first().ok_or_else(|| Error::failed("the graph is empty"))?)
}

pub(super) unsafe extern "C" fn supports<B: Backend>(
    raw: *mut Void,
    graph: *const TenonGraph,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        let backend = &instance::<B>(raw).backend;
        guard(message, || ask_about_layer(graph, |graph, layer| backend.supports(graph, layer)))
    }
}

pub(super) unsafe extern "C" fn infer_custom<B: Backend>(
    raw: *mut Void,
    graph: *const TenonGraph,
    sink: *const TenonTensorSink,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract; each encoded tensor outlives the call that it is passed to.
    unsafe {
        guard(message, || {
            let backend = &instance::<B>(raw).backend;
            for info in ask_about_layer(graph, |graph, layer| backend.custom_outputs(graph, layer))?
            {
                let tensor = EncodedTensor::new("", &info, reply_level::<B>())?;
                ((*sink).push)((*sink).context, &tensor.raw());
            }
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn optimize_subgraph<B: Backend>(
    raw: *mut Void,
    graph: *const TenonGraph,
    reply: *const TenonOptimization,
    message: *const TenonMessage,
) -> TenonStatus {
    let narrow = |layers: &[usize]| -> Vec<u32> {
        layers.iter().map(|&index| index.try_into().unwrap_or(u32::MAX)).collect()
    };
    // SAFETY: the contract; the lists have the lengths that the host will read, and outlive its calls.
    unsafe {
        guard(message, || {
            let (DecodedGraph { graph, indices }, reply) = (decode_graph(&*graph)?, &*reply);
            let optimization = instance::<B>(raw).backend.optimize_subgraph(&graph)?;
            let translate = |ids: &[TensorId]| -> Vec<u32> {
                ids.iter().map(|id| indices.get(id.index()).copied().unwrap_or(u32::MAX)).collect()
            };
            for (layers, reason) in &optimization.handed_back {
                let (list, count) = (narrow(layers), layers.len() as u32);
                (reply.hand_back)(reply.context, list.as_ptr(), count, c_string(reason).as_ptr());
            }
            for Substitution { layers, replacement, inputs, outputs } in &optimization.substitutions
            {
                if (inputs.len(), outputs.len())
                    != (replacement.inputs().len(), replacement.outputs().len())
                {
                    return Err(Error::failed(
                        "a substitution must bind each input and output once",
                    ));
                }
                (reply.substitute)(
                    reply.context,
                    narrow(layers).as_ptr(),
                    layers.len() as u32,
                    &EncodedGraph::deferring(replacement, reply_level::<B>())?.raw(),
                    translate(inputs).as_ptr(),
                    translate(outputs).as_ptr(),
                );
            }
            Ok(())
        })
    }
}
