//! The inputs and outputs of a graph.

use std::collections::{HashMap, HashSet};

use prost::Message;
use tenon_graph::DataType;

use super::{proto, types};
use crate::budget::{Budget, Effort};
use crate::{Port, Result, Unsupported};

/// The inputs that must be fed, and then those that have an initializer as their default. Older
/// exporters list every initializer as an input.
pub(super) fn inputs(graph: &proto::Graph) -> (Vec<&proto::ValueInfo>, Vec<&proto::ValueInfo>) {
    let sparse = graph.sparse_initializers.iter().map(|tensor| &tensor.values);
    let constants: HashSet<_> = graph.initializers.iter().chain(sparse).map(|t| &t.name).collect();
    graph.inputs.iter().partition(|input| !constants.contains(&input.name))
}

/// Makes ports of what the model's graph declares.
pub(super) struct Ports<'m> {
    intermediates: HashMap<&'m String, &'m proto::ValueInfo>,
    budget: &'m Budget,
}

impl<'m> Ports<'m> {
    pub fn new(graph: &'m proto::Graph, budget: &'m Budget) -> Self {
        let typed = graph.intermediates.iter().rev().filter(|info| info.kind.is_some());
        Self { intermediates: typed.map(|info| (&info.name, info)).collect(), budget }
    }

    /// The port, or the reason to refuse it. An output that was added by name alone gets its type
    /// from the graph's `value_info`, or else the `inferred` type.
    pub fn read(
        &self,
        role: &str,
        info: &proto::ValueInfo,
        inferred: Option<DataType>,
    ) -> Result<Result<Port, Unsupported>> {
        let typed = self.intermediates.get(&info.name).copied();
        let info = typed.filter(|_| info.kind.is_none()).unwrap_or(info);
        self.budget.spend(Effort::Compute, info.encoded_len())?;
        match types::port_or(info, inferred) {
            Ok(port) => {
                self.budget.check_rank(&port.name, port.dimensions.as_ref().map_or(0, Vec::len))?;
                Ok(Ok(port))
            }
            Err(reason) => Unsupported::new(&info.name, role, reason).map(Err),
        }
    }
}
