//! The host's side of a request to compile.

use std::ffi::c_char;
use std::sync::Mutex;

use tenon_abi::{TenonCompile, TenonCompile2, TenonMemoryBlock, Void};
use tenon_graph::{Graph, GraphBuilder, TensorId};
use tenon_plugin::__private::wire;
use tenon_plugin::{Error, ErrorKind, MemoryBlock};

use super::call::contain;
use super::{Backend, Outcome};
use crate::cancel::Stop;
use crate::interrupt;
use crate::memory::{self, MemoryStrategy};
use crate::sync::lock;

pub(crate) type ProgressCallback = dyn Fn(&str, f32) + Send + Sync;

/// What a backend may ask of the host while it compiles.
#[derive(Clone, Copy)]
pub(crate) struct CompileControl<'a> {
    pub stop: &'a Stop,
    pub progress: Option<&'a ProgressCallback>,
    pub strategy: &'a dyn MemoryStrategy,
}

struct Context<'a> {
    backend: &'a str,
    control: CompileControl<'a>,
    interrupt: interrupt::Flag<'a>,
    /// What the layouts made so far lose to gaps, or why one could not be made.
    slack: Mutex<crate::Result<usize>>,
    handed_back: Mutex<Vec<(Vec<u32>, String)>>,
}

/// What a backend has left in a request that it says it has fulfilled.
pub(super) struct Receipt {
    /// The bytes that the layouts it asked for lose to gaps.
    pub slack: usize,
    /// An error if it has handed layers back all the same. What it made may lack those layers.
    pub verdict: Outcome,
}

/// Calls `entry` with a request.
pub(super) fn with_request(
    backend: &Backend,
    graph: &Graph,
    compiled: Option<&[u8]>,
    flags: u32,
    control: CompileControl<'_>,
    entry: impl FnOnce(*const TenonCompile) -> Outcome,
) -> Outcome<Receipt> {
    let has_bytes = compiled.is_some() || backend.capabilities().compiles;
    let renumbered = has_bytes.then(|| renumber(graph)).transpose()?;
    let encoded = backend.encode(renumbered.as_ref().unwrap_or(graph))?;
    interrupt::Flag::with(|interrupt| {
        let context = Context {
            backend: &backend.id,
            control,
            interrupt,
            slack: Mutex::new(Ok(0)),
            handed_back: Mutex::default(),
        };
        let graph = encoded.raw();
        let base = TenonCompile {
            size: size_of::<TenonCompile2>() as u32,
            flags,
            graph: &graph,
            compiled: compiled.map_or(std::ptr::null(), <[u8]>::as_ptr),
            compiled_size: compiled.map_or(0, <[u8]>::len) as u64,
            timeout_ns: control.stop.timeout_ns(),
            context: std::ptr::from_ref(&context).cast(),
            should_stop,
            progress,
            plan_memory,
        };
        let outcome = entry(std::ptr::from_ref(&TenonCompile2 { base, hand_back }).cast());
        let handed_back = std::mem::take(&mut *lock(&context.handed_back));
        let verdict =
            if handed_back.is_empty() { Ok(()) } else { Err(Error::handing_back(handed_back)) };
        let slack = lock(&context.slack);
        match (outcome, &*slack) {
            (Err(_), Err(cause)) => Err(Error::failed(cause.to_string())),
            (Err(error), _) if error.kind() == ErrorKind::Unsupported => verdict.and(Err(error)),
            (outcome, slack) => {
                outcome.map(|()| Receipt { slack: slack.as_ref().copied().unwrap_or(0), verdict })
            }
        }
    })
}

/// Numbers the tensors as a graph has them that was stored or sent to a helper: the inputs, the
/// constants, and then the layers' outputs. Compiled bytes may refer to tensors by index.
fn renumber(graph: &Graph) -> tenon_graph::Result<Graph> {
    let mut builder = GraphBuilder::new();
    let input =
        |&id: &TensorId| builder.input(graph.operand(id).name.clone(), graph.info(id).clone());
    let inputs = graph.inputs().iter().map(input).collect::<Result<Vec<_>, _>>()?;
    let outputs = builder.inline(graph, &inputs)?;
    builder.finish(&outputs)
}

unsafe fn context<'a>(raw: *const Void) -> &'a Context<'a> {
    // SAFETY: a backend passes the request's own context, during the request.
    unsafe { &*raw.cast() }
}

unsafe extern "C" fn should_stop(raw: *const Void) -> u32 {
    // SAFETY: the contract.
    let context = unsafe { context(raw) };
    (context.control.stop.is_due() || context.interrupt.is_set()).into()
}

unsafe extern "C" fn progress(raw: *const Void, fraction: f32) {
    // SAFETY: the contract.
    let context = unsafe { context(raw) };
    contain(|| {
        context.control.progress.map(|report| report(context.backend, fraction.clamp(0.0, 1.0)))
    });
}

unsafe extern "C" fn hand_back(
    raw: *const Void,
    layers: *const u32,
    count: u32,
    reason: *const c_char,
) {
    // SAFETY: the contract.
    let (context, layers, reason) =
        unsafe { (context(raw), wire::slice(layers, count), wire::string(reason)) };
    if !layers.is_empty() {
        lock(&context.handed_back).push((layers.to_vec(), reason));
    }
}

unsafe extern "C" fn plan_memory(
    raw: *const Void,
    blocks: *mut TenonMemoryBlock,
    count: u32,
) -> u64 {
    // SAFETY: the contract.
    let (context, raw_blocks) = unsafe { (context(raw), wire::slice_mut(blocks, count)) };
    let decode = |block: &TenonMemoryBlock| {
        let steps = block.first_step as usize..=block.last_step.max(block.first_step) as usize;
        MemoryBlock::new(block.size.try_into().unwrap_or(usize::MAX), steps)
    };
    let blocks: Vec<_> = raw_blocks.iter().map(decode).collect();
    let layout = contain(|| memory::lay_out(context.control.strategy, &blocks));
    let mut slack = lock(&context.slack);
    match layout.unwrap_or_else(|| Err(crate::Error::MemoryStrategy("it panicked".into()))) {
        Ok(layout) => {
            raw_blocks
                .iter_mut()
                .zip(layout.offsets)
                .for_each(|(block, at)| block.offset = at as u64);
            slack.iter_mut().for_each(|slack| *slack += layout.size - layout.least);
            layout.size as u64
        }
        Err(error) => {
            *slack = Err(error);
            u64::MAX
        }
    }
}
