//! Layers without a SIMD kernel: indexing, ranking, and elementwise work on any type.

use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, Graph, Layer, Op};

use super::input_infos;
use crate::machine::Machine;
use crate::steps::gather::Gather;
use crate::steps::indexed::Indexed;
use crate::steps::non_zero::NonZero;
use crate::steps::ranking::{Detection, Suppression, TopK};
use crate::steps::widened::FloatCast;
use crate::steps::{Step, generic};

pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Box<dyn Step>>> {
    let (inputs, output) = (&input_infos(graph, layer)[..], graph.info(layer.outputs[0]));
    let types = (inputs[0].data_type(), output.data_type());
    let is_integer = !types.0.is_float() && inputs[0].quantization().is_none();
    Ok(Some(match &layer.op {
        Op::Cast(_) if types != (DataType::Int32, DataType::Float32) => {
            match FloatCast::new(machine, inputs[0], output) {
                Some(cast) => Box::new(cast),
                None => generic::cast(machine, inputs[0], output)?,
            }
        }
        Op::Compare(op) => generic::compare(machine, op.comparison, inputs, output)?,
        Op::Select(_) if types.1.bits() != 32 || output.rank() == 0 => {
            generic::select(machine, inputs, output)
        }
        Op::Unary(_) | Op::Binary(_) | Op::Clamp(_) if is_integer => {
            generic::integer(machine, &layer.op, inputs, output)?
        }
        Op::Binary(op) => return Ok(generic::float_binary(machine, op, inputs, output)),
        Op::Gather(op) => Box::new(Gather::new(graph, layer, op)),
        Op::GatherElements(op) => Box::new(Indexed::elements(inputs, op.axis)),
        Op::GatherNd(op) => Box::new(Indexed::slices(inputs, op.batch_axes)),
        Op::ScatterElements(op) => {
            Box::new(Indexed::elements(inputs, op.axis).applying(op.function, output)?)
        }
        Op::ScatterNd(op) => Box::new(Indexed::slices(inputs, 0).applying(op.function, output)?),
        Op::NonZero(_) => Box::new(NonZero(inputs[0].clone())),
        Op::TopK(op) => Box::new(TopK::new(inputs[0], op)?),
        Op::NonMaxSuppression(op) => Box::new(Suppression::new(inputs, op)?),
        Op::DetectionPostProcess(op) => Box::new(Detection::new(inputs, op)?),
        _ => return Ok(None),
    }))
}
