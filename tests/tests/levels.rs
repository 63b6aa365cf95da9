//! A layer is valid at a frozen level today exactly if the validator that was released with that
//! level accepts it. So a plugin is offered nothing that it could misread, and loses no work.
//!
//! `.ci/run levels` builds each validator from the repository's history, and runs this test on it.

#[path = "cpu_ref/hostile/builder.rs"]
mod builder;
#[path = "cpu_ref/hostile/fuzz_input.rs"]
mod fuzz_input;
#[path = "cpu_ref/hostile/layers.rs"]
mod layers;
#[path = "cpu_ref/hostile/weights.rs"]
mod weights;

use std::collections::{BTreeMap, BTreeSet};

use fuzz_input::FuzzInput;
use tenon::graph::{Granularity, Graph, GraphBuilder, Op, TensorId};
use tenon::plugin::__private::abi::{TENON_NEWEST_LEVEL, TenonGraph, TenonLayer};
use tenon::plugin::__private::wire::{self, EncodedGraph, EncodedTensor};
use tenon::{DataType, TensorInfo};

const GRAPHS: u64 = 4000;
/// How many layers are mutated for each kind and combination of choices, such as `Unary` `Sqrt`.
const MUTATED: usize = 4;

struct Comparison {
    level: u32,
    accepts: unsafe extern "C" fn(&TenonGraph) -> bool,
    /// For each kind, how many layers the released validator has refused and accepted.
    verdicts: BTreeMap<&'static str, [usize; 2]>,
}

impl Comparison {
    fn is_accepted(&self, graph: &TenonGraph) -> bool {
        // SAFETY: each caller's graph points into encoders that are still alive.
        unsafe { (self.accepts)(graph) }
    }

    /// Compares the two verdicts on `op`, whose encoded form is `raw`, with these tensors.
    fn compare(
        &mut self,
        op: &Op,
        raw: &TenonLayer,
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
    ) {
        let today = one_layer(op, inputs, outputs);
        let level = today.as_ref().map(|graph| graph.level_of(&graph.layers()[0]));
        let is_offered = level.is_some_and(|level| level <= self.level);
        let accepted = match &today {
            Some(graph) if is_offered => {
                self.is_accepted(&EncodedGraph::new(graph, self.level).unwrap().raw())
            }
            _ => self.is_accepted_unchecked(raw, inputs, outputs),
        };
        assert!(
            accepted == is_offered,
            "level {} {} this layer, but today its level is {level:?}; see `Rule::level`\n\
             {op:?}\n  from {inputs:?}\n  to {outputs:?}",
            self.level,
            if accepted { "accepts" } else { "refuses" },
        );
        self.verdicts.entry(op.name()).or_default()[usize::from(accepted)] += 1;
    }

    /// Sends a layer that the encoder would not send to this level.
    fn is_accepted_unchecked(
        &self,
        layer: &TenonLayer,
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
    ) -> bool {
        let encode = |info: &TensorInfo| EncodedTensor::new("", info, info.level()).unwrap();
        let encoded = Vec::from_iter(inputs.iter().chain(outputs).map(encode));
        let tensors = Vec::from_iter(encoded.iter().map(EncodedTensor::raw));
        let indices = Vec::from_iter(0..tensors.len() as u32);
        let (input_count, output_count) = (inputs.len() as u32, outputs.len() as u32);
        let (inputs, outputs) = (indices.as_ptr(), indices[inputs.len()..].as_ptr());
        self.is_accepted(&TenonGraph {
            tensors: tensors.as_ptr(),
            layers: &TenonLayer { inputs, outputs, input_count, output_count, ..*layer },
            inputs,
            outputs,
            tensor_count: input_count + output_count,
            layer_count: 1,
            input_count,
            output_count,
        })
    }

    /// Tries what a relaxed rule would admit: other element types, and one input more or fewer.
    fn mutate(&mut self, op: &Op, raw: &TenonLayer, inputs: &[TensorInfo], outputs: &[TensorInfo]) {
        let mut attempt = |inputs: &[TensorInfo], outputs: &[TensorInfo]| {
            self.compare(op, raw, inputs, outputs);
            if inputs.iter().all(|input| input.validate().is_ok())
                && let Ok(inferred) = op.infer(&Vec::from_iter(inputs))
                && inferred != outputs
            {
                self.compare(op, raw, inputs, &inferred);
            }
        };
        let tensors = [inputs, outputs].concat();
        // A `Split` or a `Concat` may have dozens of tensors that are all alike.
        let chosen = (0..tensors.len()).filter(|&index| index < 11 || index == inputs.len());
        for index in chosen {
            for other in all_element_types(tensors[index].shape()) {
                let mut changed = tensors.clone();
                changed[index] = other;
                attempt(&changed[..inputs.len()], &changed[inputs.len()..]);
            }
        }
        let first = &inputs[0];
        for elements in all_element_types(&[]) {
            let change = |info: &TensorInfo| match info.data_type() == first.data_type() {
                true => elements.with_shape(info.shape()),
                false => info.clone(),
            };
            let changed = Vec::from_iter(tensors.iter().map(change));
            attempt(&changed[..inputs.len()], &changed[inputs.len()..]);
            for shape in [&[], &first.shape()[..first.rank().min(1)], first.shape()] {
                attempt(&[inputs, &[elements.with_shape(shape)]].concat(), outputs);
            }
        }
        attempt(&inputs[..inputs.len() - 1], outputs);
    }
}

/// The graph of one layer, if today's validator accepts it.
fn one_layer(op: &Op, inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Option<Graph> {
    let mut builder = GraphBuilder::new();
    let inputs = inputs.iter().map(|info| builder.input("", info.clone()).ok());
    let inputs = inputs.collect::<Option<Vec<_>>>()?;
    let outputs = builder.add_declared(op.clone(), &inputs, outputs.to_vec()).ok()?;
    builder.finish(&outputs).ok()
}

/// A tensor of this shape in each data type, plain and with each form of quantization.
fn all_element_types(shape: &[usize]) -> Vec<TensorInfo> {
    let mut forms = vec![Granularity::Tensor];
    if let Some(axis) = shape.len().checked_sub(1) {
        forms.extend([0, axis].map(Granularity::Axis));
        forms.push(Granularity::Block { axis, size: 2 });
    }
    let mut infos = Vec::from_iter(DataType::ALL.iter().map(|&it| TensorInfo::new(it, shape)));
    for &data_type in DataType::ALL.iter().filter(|it| it.is_integer()) {
        infos.extend(forms.iter().map(|&form| FuzzInput(&[]).quantized(data_type, shape, form)));
    }
    infos
}

/// The kind of `op`, with the attributes that are choices.
fn variant(op: &Op) -> String {
    let choices = op.schema().attributes.iter().filter(|it| it.choices.is_some());
    let mut attributes = op.attributes();
    attributes.retain(|attribute| choices.clone().any(|it| it.key == attribute.key));
    format!("{} {attributes:?}", op.name())
}

#[test]
fn a_level_is_what_its_released_validator_accepts() {
    let [path, level] = ["TENON_VALIDATOR", "TENON_LEVEL"]
        .map(|it| std::env::var(it).expect("`.ci/run levels` sets it"));
    let level: u32 = level.parse().unwrap();
    // SAFETY: the library is built from a release's `rust/validator.rs`, which has this function.
    // It stays open until the test ends.
    let (accepts, _library) = unsafe {
        let library = libloading::Library::new(path).unwrap();
        (*library.get(&*format!("level_{level}_accepts")).unwrap(), library)
    };
    let mut comparison = Comparison { level, accepts, verdicts: BTreeMap::new() };
    let mut mutated = BTreeMap::<String, BTreeSet<_>>::new();
    for seed in 0..GRAPHS {
        let mut bytes = [0; 512];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        let Some(graph) = builder::graph(&mut FuzzInput(&bytes)) else { continue };
        if let Ok(whole) = EncodedGraph::new(&graph, level) {
            assert!(
                comparison.is_accepted(&whole.raw()),
                "level {level} refuses the graph of seed {seed}"
            );
        }
        let encoded = EncodedGraph::deferring(&graph, TENON_NEWEST_LEVEL).unwrap();
        // SAFETY: `encoded` owns this list.
        let raw_layers = unsafe { wire::slice(encoded.raw().layers, encoded.raw().layer_count) };
        for (layer, raw) in graph.layers().iter().zip(raw_layers) {
            let infos =
                |ids: &[TensorId]| Vec::from_iter(ids.iter().map(|&id| graph.info(id).clone()));
            let (inputs, outputs) = (infos(&layer.inputs), infos(&layer.outputs));
            comparison.compare(&layer.op, raw, &inputs, &outputs);
            let is_small = inputs.iter().chain(&outputs).all(|info| info.extent() <= 1024);
            let seen = mutated.entry(variant(&layer.op)).or_default();
            let types = (inputs[0].data_type() as u32, inputs.len());
            if is_small && seen.len() < MUTATED && seen.insert(types) {
                comparison.mutate(&layer.op, raw, &inputs, &outputs);
            }
        }
    }
    // A validator that gave one answer to everything would prove nothing. `Custom` has no rule.
    for kind in Op::SCHEMAS.iter().filter(|kind| kind.name != "Custom") {
        let [refused, accepted] = comparison.verdicts.get(kind.name).copied().unwrap_or_default();
        let is_covered = refused > 0 && (accepted > 0 || kind.level > level);
        assert!(is_covered, "{}: {refused} refused and {accepted} accepted", kind.name);
    }
}
