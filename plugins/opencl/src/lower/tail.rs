//! Fuses elementwise layers into the kernel that computes their input, as its *tail*.

use tenon_plugin::graph::layers::{BinaryFunction, Bounds};
use tenon_plugin::graph::{DataType, Op, TensorId};

use super::elementwise::Step;
use super::{Launch, Operand, Site, Tensors, check_type};
use crate::kernels::WIDTH;

/// As in `tail.cl`.
const MOST_LAYERS: usize = 3;

/// Gives the last of a layer's launches the longest tail that it can take, and returns the layers
/// in that tail. Those that `is_fused` marks are in another tail already.
pub fn attach(site: Site<'_>, launches: &mut Vec<Launch>, is_fused: &[bool]) -> Vec<usize> {
    let Some(row) = launches.last().and_then(|launch| launch.row) else { return Vec::new() };
    let (tensors, finder) = (site.tensors, Finder { tensors: site.tensors, is_fused });
    let (mut steps, mut layers) = (Vec::new(), Vec::new());
    let (mut last, mut result) = (site.layer, site.layer.outputs[0]);
    while steps.len() < MOST_LAYERS {
        // A model that casts to float16 means that rounding, which a tail would leave out.
        if matches!(last.op, Op::Cast(_))
            && tensors.graph.info(result).data_type() == DataType::Float16
        {
            break;
        }
        let Some((step, fused)) = finder.next_step(result) else { break };
        let Some(runs) = step.other.map_or(Some([1; 4]), |id| runs(tensors, id, step.y, row))
        else {
            break;
        };
        (last, result) = (&tensors.graph.layers()[fused[fused.len() - 1]], step.y);
        steps.push((step, runs));
        layers.extend(fused);
    }
    let Some(mut launch) = launches.pop_if(|_| !steps.is_empty()) else { return layers };

    let own_output = site.output().storage;
    for operand in launch.tensors().filter(|operand| operand.storage == own_output) {
        *operand = tensors.operand(result);
    }
    launch.variant.has_tail = true;
    launch = launch.with(steps.len());
    // The kernel has arguments for the most layers, and does not look at the spare ones.
    for (step, runs) in steps.iter().cycle().take(MOST_LAYERS) {
        let other = step.other.map_or(Operand::ABSENT, |id| tensors.operand(id));
        launch = step.pass(tensors.graph, launch.on([other]).with(*runs));
    }
    launches.push(launch);
    layers
}

struct Finder<'a> {
    tensors: &'a Tensors<'a>,
    is_fused: &'a [bool],
}

impl Finder<'_> {
    /// The step that alone needs `result`, and the layers that it stands for.
    fn next_step(&self, mut result: TensorId) -> Option<(Step, Vec<usize>)> {
        let (tensors, layers) = (self.tensors, self.tensors.graph.layers());
        while let &[reader] = tensors.readers(result)?
            && let &[view] = &layers[reader].outputs[..]
            && !tensors.is_root(view)
            && tensors.is_whole(view)
            && tensors.graph.info(view).has_elements_of(tensors.graph.info(result))
        {
            result = view;
        }
        match *tensors.readers(result)? {
            [reader] => {
                let step = self.step(reader)?;
                let step = if step.x == result { step } else { step.swapped() };
                let count = |id| tensors.graph.info(id).element_count();
                (count(step.y) == count(result)).then(|| (step, vec![reader]))
            }
            [function, product] => Some((self.gated(function, product)?, vec![function, product])),
            _ => None,
        }
    }

    /// `x * f(x)` on floats, as in SiLU, if these two readers of `x` are that.
    fn gated(&self, function: usize, product: usize) -> Option<Step> {
        let (graph, mut step) = (self.tensors.graph, self.step(function)?);
        let [Op::Unary(_), Op::Binary(op)] = [function, product].map(|at| &graph.layers()[at].op)
        else {
            return None;
        };
        let is_gate = op.function == BinaryFunction::Mul
            && op.activation == Bounds::NONE
            && self.tensors.readers(step.y)? == [product]
            && graph.info(step.y).data_type().is_float();
        (step.y, step.is_gated) = (self.step(product)?.y, true);
        is_gate.then_some(step)
    }

    fn step(&self, index: usize) -> Option<Step> {
        let graph = self.tensors.graph;
        let step = Step::of(graph, &graph.layers()[index])?.ok()?;
        let is_free = !self.is_fused[index] && !step.is_rare && self.tensors.is_root(step.y);
        (is_free && check_type(graph.info(step.y)).is_ok()).then_some(step)
    }
}

/// How `operand` lies in `output`: the step and the size of an outer run of axes, and of an inner
/// one. `None` if it has more runs, or if a vector from a `row` could span the end of one.
fn runs(
    tensors: &Tensors<'_>,
    operand: TensorId,
    output: TensorId,
    row: usize,
) -> Option<[usize; 4]> {
    let [own, whole] = [operand, output].map(|id| tensors.graph.info(id).shape());
    let (mut runs, mut step) = (Vec::<[usize; 2]>::new(), 1);
    for (&own, &size) in own.iter().zip(whole).rev().filter(|(_, size)| **size > 1) {
        match runs.last_mut() {
            _ if own == 1 => {}
            Some([inner_step, length]) if *inner_step * *length == step => *length *= size,
            _ => runs.push([step, size]),
        }
        step *= size;
    }
    let (outer, inner) = match runs[..] {
        [] => return Some([1; 4]),
        [inner] => ([1, 1], inner),
        [inner, outer] => (outer, inner),
        _ => return None,
    };
    // For this many elements of the output, the operand is either consecutive or the same.
    let stretch = if inner[0] == 1 { inner[1] } else { inner[0] };
    let fits =
        stretch.is_multiple_of(row) || (stretch.is_multiple_of(WIDTH) && row.is_multiple_of(WIDTH));
    (fits && tensors.is_dense(operand)).then_some([outer[0], outer[1], inner[0], inner[1]])
}
