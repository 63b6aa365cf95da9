//! A graph that was built in code, as a model.

use std::collections::BTreeMap;

use tenon_graph::{Graph, TensorId};

use crate::model::{Imported, Program};
use crate::tracer::Tracer;
use crate::{Port, Result};

pub(crate) fn import(mut graph: Graph) -> Imported {
    graph.number_layers();
    let ports = |ids: &[TensorId]| {
        ids.iter().map(|&id| Port::fixed(&graph.operand(id).name, graph.info(id))).collect()
    };
    let (inputs, outputs) = (ports(graph.inputs()), ports(graph.outputs()));
    Imported {
        inputs,
        outputs,
        states: Vec::new(),
        program: Box::new(graph),
        external: BTreeMap::new(),
        cache: None,
    }
}

impl Program for Graph {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        // A scalar may have been given with axes of size 1.
        let declared = self.inputs().iter().map(|&id| self.info(id).shape());
        let inputs = inputs.iter().zip(declared).map(|(&id, shape)| tracer.reshape(id, shape));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        Ok(tracer.inline(self, &inputs)?)
    }
}
