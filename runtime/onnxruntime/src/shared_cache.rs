//! Decodes with each past and its present in one buffer, as ONNX Runtime GenAI does.
//!
//! The buffer has room for a whole conversation, and `GroupQueryAttention` is told how much of it is
//! filled. The model works that out from its mask, whose shape is new with every token. So those few
//! nodes are split off as a network of their own. All that the rest sees of the mask is two numbers,
//! and one plan serves every token, writing only the new rows.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context as _, Result};
use tenon::{
    LoadOptions, Network, Port, RunOptions, Tensor, TensorInfo, TensorView, TensorViewMut,
};
use tenon_import::onnx_fragment::{self as onnx, Node, Weights};

use crate::graph::{Graph, Left, Part, has_subgraphs, writes};
use crate::options::Setup;
use crate::ort::{Call, Tensors};

/// The places of `GroupQueryAttention`'s operands.
const PASTS: [usize; 2] = [3, 4];
const PRESENTS: [usize; 2] = [1, 2];
const LAST_INDICES: usize = 5;
const TOTAL_LENGTH: usize = 6;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
/// The axis of a past that counts tokens.
const TOKENS: usize = 2;

pub struct SharedCache {
    /// The kernel's ports for each past and its present.
    pairs: Vec<[usize; 2]>,
    /// Its first output is the total length, old tokens and new.
    lengths: Network,
    /// The kernel's port for each input of `lengths`.
    lengths_inputs: Vec<usize>,
    /// Its inputs end with the pasts, and its outputs with the presents.
    decoder: Network,
    /// For the other inputs and outputs of `decoder`.
    sources: Vec<Source>,
    targets: Vec<usize>,
    /// The rows of the last call's presents, if those were longer than its pasts, or else 0.
    grown_to: AtomicUsize,
}

enum Source {
    Input(usize),
    Lengths(usize),
}

impl SharedCache {
    /// `None` unless a caller could share the buffers of `whole`, which is the network of `graph`.
    /// Weights are packed at a network's first run, so the one that is not used costs no memory.
    pub fn load(
        setup: &Setup,
        weights: &Weights,
        graph: &Graph<'_>,
        whole: &Network,
    ) -> tenon::Result<Option<Self>> {
        let Some((caches, lengths)) = split(graph) else { return Ok(None) };
        let rest =
            (0..graph.nodes.len()).filter(|place| lengths.nodes.binary_search(place).is_err());
        let mut decoder = graph.part(&Vec::from_iter(rest), &graph.derived(&Left::new()));
        let is_cache = |name: &&str| caches.iter().flatten().any(|it| it == name);
        decoder.outputs =
            whole.outputs().iter().map(|port| &*port.name).filter(|it| !is_cache(it)).collect();
        // A later partition may need the lengths too, so they are passed on.
        let passed = decoder.outputs.iter().filter(|it| lengths.outputs.contains(it));
        decoder.inputs = BTreeSet::from_iter(
            decoder.inputs.iter().chain(passed).copied().filter(|it| !is_cache(it)),
        )
        .into_iter()
        .collect();

        let place = |ports: &[Port], name: &str| ports.iter().position(|port| port.name == name);
        let (input, output) =
            (|name: &&str| place(whole.inputs(), name), |name: &&str| place(whole.outputs(), name));
        let source = |name: &&str| {
            input(name).map(Source::Input).or(lengths
                .outputs
                .iter()
                .position(|it| it == name)
                .map(Source::Lengths))
        };
        let (Some(pairs), Some(lengths_inputs), Some(sources), Some(targets)) = (
            caches.iter().map(|[past, present]| Some([input(past)?, output(present)?])).collect(),
            lengths.inputs.iter().map(input).collect(),
            decoder.inputs.iter().map(source).collect(),
            decoder.outputs.iter().map(output).collect(),
        ) else {
            return Ok(None);
        };
        decoder.inputs.extend(caches.iter().map(|[past, _]| past));
        decoder.outputs.extend(caches.iter().map(|[_, present]| present));

        let load = |part: &Part<'_>, shared: usize, options: &LoadOptions| {
            let model = weights.model(&graph.fragment(part, |_, shape| *shape = None), shared)?;
            setup.runtime.load_with(model, options)
        };
        Ok(Some(Self {
            pairs,
            // It is planned for each token, which no accelerator should be asked to do.
            lengths: load(
                &lengths,
                0,
                &LoadOptions::new().backends(["CpuRef"]).plan_cache_size(1),
            )?,
            lengths_inputs,
            decoder: load(&decoder, caches.len(), &setup.load)?,
            sources,
            targets,
            grown_to: 0.into(),
        }))
    }

    /// Runs the call if its pasts have room to spare and are its presents, and says whether it did.
    pub fn run_if_shared(&self, call: &mut Call<'_>) -> Result<bool> {
        // A caller who feeds longer presents back is not sharing, and is spared the test.
        if rows(call.input(self.pairs[0][0])?.info()) == self.grown_to.swap(0, Ordering::Relaxed) {
            return Ok(false);
        }
        let inputs = self.lengths_inputs.iter().map(|&port| call.input(port));
        let lengths = self.lengths.run(&inputs.collect::<Result<Vec<_>>>()?)?;
        let total =
            lengths[0].as_slice::<i32>()?.first().context("the total sequence length is empty")?;
        for &pair in &self.pairs {
            let room = rows(call.input(pair[0])?.info()) as i64;
            // Only with room to spare is a present known to have its past's shape.
            if !(1..=room).contains(&(*total).into()) || !call.is_shared(pair)? {
                return Ok(false);
            }
        }
        call.run(&self.pairs, |tensors| self.decode(tensors, &lengths)).map(|()| true)
    }

    /// Is told of each call that was not shared.
    pub fn note_growth(&self, inputs: &[TensorView<'_>], outputs: &[TensorViewMut<'_>]) {
        let [past, present] = self.pairs[0];
        let (before, after) = (rows(inputs[past].info()), rows(outputs[present].info()));
        self.grown_to.store(if after > before { after } else { 0 }, Ordering::Relaxed);
    }

    fn decode(
        &self,
        Tensors { inputs, mut shared, allocate }: Tensors<'_, '_>,
        lengths: &[Tensor],
    ) -> Result<()> {
        let inputs = Vec::from_iter(self.sources.iter().filter_map(|source| match *source {
            Source::Input(port) => inputs[port].clone(),
            Source::Lengths(output) => Some(lengths[output].view()),
        }));
        let allocate = |output: usize, info: &_| allocate(self.targets[output], info);
        Ok(self
            .decoder
            .run_updating(&inputs, &mut shared, &RunOptions::new(), allocate)
            .map(drop)?)
    }
}

fn rows(cache: &TensorInfo) -> usize {
    cache.shape().get(TOKENS).copied().unwrap_or(0)
}

/// The name of each past and its present, and the nodes that work out the lengths.
fn split<'g>(graph: &Graph<'g>) -> Option<(Vec<[&'g str; 2]>, Part<'g>)> {
    let is_attention =
        |node: &&Node| node.domain == "com.microsoft" && node.operator == "GroupQueryAttention";
    let operand = |names: &'g [String], at: usize| {
        names.get(at).map(String::as_str).filter(|it| !it.is_empty())
    };
    let total = operand(&graph.nodes.iter().find(is_attention)?.inputs, TOTAL_LENGTH)?;
    let (mut caches, mut pending) = (Vec::new(), vec![total]);
    for Node { inputs, outputs, .. } in graph.nodes.iter().filter(is_attention) {
        // A bias is as wide as the total length, so it would need a plan for each token anyway.
        if operand(inputs, TOTAL_LENGTH) != Some(total) || operand(inputs, BIAS).is_some() {
            return None;
        }
        for (past, present) in PASTS.into_iter().zip(PRESENTS) {
            let [past, present] = [operand(inputs, past)?, operand(outputs, present)?];
            let is_alone = graph.readers(past).len() == 1 && graph.readers(present).is_empty();
            caches.push(is_alone.then_some([past, present])?);
        }
        pending.extend([LAST_INDICES, POSITIONS].into_iter().filter_map(|at| operand(inputs, at)));
    }
    let mut nodes = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if let Some(producer) = graph.producer(name).filter(|&producer| nodes.insert(producer)) {
            pending.extend(&graph.reads[producer]);
        }
    }
    // Arithmetic on floats would be real work, which does not belong on `CpuRef`.
    let is_integer = |name| {
        let port = graph.declaration(name).and_then(|info| onnx::port(info).ok());
        port.is_some_and(|port| !port.data_type.is_float())
    };
    let is_light = |&place: &usize| {
        !has_subgraphs(&graph.nodes[place]) && writes(&graph.nodes[place]).all(is_integer)
    };
    let mut lengths = nodes
        .iter()
        .all(is_light)
        .then(|| graph.part(&Vec::from_iter(nodes.clone()), &HashSet::new()))?;
    lengths.outputs.retain(|&name| name != total);
    lengths.outputs.insert(0, total);
    if graph.is_input(total) && !lengths.inputs.contains(&total) {
        lengths.inputs.push(total);
    }
    Some((caches, lengths))
}
