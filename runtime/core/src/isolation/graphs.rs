//! A graph on its way to the helper or back. Its constants keep their ids.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_graph::{Constant, DataType, Error, Graph, Result, Tensor, TensorInfo};

use crate::compile::StoredGraph;

#[derive(Serialize, Deserialize)]
pub(super) struct SentGraph {
    graph: StoredGraph,
    constants: Vec<(u64, Data)>,
}

#[derive(Serialize, Deserialize)]
enum Data {
    Inline(Vec<u8>),
    Elsewhere(Place),
}

/// Where the receiver finds a constant.
#[derive(Serialize, Deserialize, Clone, Copy, Default)]
pub(super) struct Place {
    pub region: u64,
    pub offset: usize,
    pub size: usize,
}

impl SentGraph {
    /// A constant for which `locate` gives no place travels within the message.
    pub fn new(graph: &Graph, locate: impl Fn(&Constant) -> Option<Place>) -> Self {
        let mut constants = Vec::new();
        let graph = StoredGraph::new(graph, |constant| {
            let inline = || Data::Inline(constant.bytes().to_vec());
            constants.push((constant.id(), locate(constant).map_or_else(inline, Data::Elsewhere)));
            constants.len() - 1
        });
        Self { graph, constants }
    }

    /// Rebuilds and validates the graph. Its tensors are numbered as in any graph that has crossed
    /// the ABI, so the proxy and the helper mean the same tensor by the same index.
    pub fn restore(&self, find: impl Fn(u64, Place) -> Option<Constant>) -> Result<Graph> {
        let restore = |&(id, ref data): &(u64, Data)| match data {
            Data::Inline(bytes) => {
                let aligned =
                    Tensor::from_bytes(TensorInfo::new(DataType::Uint8, [bytes.len()]), bytes)?;
                Ok(Constant::with_id(id, Arc::new(aligned)))
            }
            Data::Elsewhere(place) => find(id, *place)
                .ok_or_else(|| Error::Graph(format!("the constant {id:#x} is unknown"))),
        };
        let constants = self.constants.iter().map(restore).collect::<Result<Vec<_>>>()?;
        Ok(self.graph.restore(&constants)?.0)
    }
}

pub(super) fn constants(graph: &Graph) -> impl Iterator<Item = &Constant> {
    graph.operands().iter().filter_map(|operand| operand.constant.as_ref())
}
