//! Asks a backend what it wants changed in a subgraph.

use std::ffi::c_char;
use std::sync::Mutex;

use tenon_abi::{TenonGraph, TenonOptimization, Void};
use tenon_graph::Graph;
use tenon_plugin::__private::wire;

use super::{Backend, Outcome};
use crate::sync::lock;

/// A backend's reply as it gave it. No index has been checked.
#[derive(Default)]
pub(crate) struct Reply {
    pub handed_back: Vec<(Vec<u32>, String)>,
    pub substitutions: Vec<Substitution>,
    invalid: Option<tenon_graph::Error>,
}

pub(crate) struct Substitution {
    pub layers: Vec<u32>,
    pub replacement: Graph,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
}

impl Backend {
    pub fn optimize(&self, subgraph: &Graph) -> Outcome<Reply> {
        let Some(optimize) = self.table().compiler.optimize_subgraph else {
            return Ok(Reply::default());
        };
        let (encoded, reply) = (self.encode(subgraph)?, Mutex::<Reply>::default());
        let sink = TenonOptimization {
            size: size_of::<TenonOptimization>() as u32,
            context: std::ptr::from_ref(&reply).cast_mut().cast(),
            hand_back,
            substitute,
        };
        self.caller.ask(|message| {
            // SAFETY: the graph and the sink outlive the call.
            unsafe { optimize(self.object.0, &encoded.raw(), &sink, message) }
        })?;
        let reply = std::mem::take(&mut *lock(&reply));
        match reply.invalid {
            Some(error) => {
                Err(tenon_plugin::Error::failed(format!("its replacement is invalid: {error}")))
            }
            None => Ok(reply),
        }
    }
}

unsafe extern "C" fn hand_back(
    context: *mut Void,
    layers: *const u32,
    count: u32,
    reason: *const c_char,
) {
    // SAFETY: the context is the reply in `optimize`, and the contract covers the rest.
    unsafe {
        let entry = (wire::slice(layers, count).to_vec(), wire::string(reason));
        lock(&*context.cast::<Mutex<Reply>>()).handed_back.push(entry);
    }
}

unsafe extern "C" fn substitute(
    context: *mut Void,
    layers: *const u32,
    count: u32,
    replacement: *const TenonGraph,
    inputs: *const u32,
    outputs: *const u32,
) {
    // SAFETY: as in `hand_back`; the two lists are as long as the replacement's own.
    unsafe {
        let (mut reply, raw) = (lock(&*context.cast::<Mutex<Reply>>()), &*replacement);
        match wire::decode_graph(raw) {
            Err(error) => reply.invalid = Some(error),
            Ok(decoded) => reply.substitutions.push(Substitution {
                layers: wire::slice(layers, count).to_vec(),
                replacement: decoded.graph,
                inputs: wire::slice(inputs, raw.input_count).to_vec(),
                outputs: wire::slice(outputs, raw.output_count).to_vec(),
            }),
        }
    }
}
