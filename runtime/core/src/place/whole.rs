//! The short way to place a graph: all of it goes to the first backend, and no layer is offered.
//!
//! Asking about each layer costs a fifth of the planning of a new shape. A backend that declares
//! `light_workloads` answers the same question when it creates the workload.

use std::sync::Arc;

use tenon_graph::Graph;
use tenon_plugin::ErrorKind;

use super::partition::is_view;
use super::{Part, Placement, Rules};
use crate::backend::Outcome;
use crate::{Error, Result};

/// Gives `None` if the graph must be placed layer by layer, which also reports any failure.
pub(crate) fn place_whole<T>(
    graph: &Arc<Graph>,
    rules: Rules<'_>,
    compile: impl FnOnce(&Part) -> Outcome<T>,
) -> Result<Option<(Placement, Vec<T>)>> {
    let first = rules.members[0].backend.capabilities();
    // The key of cached bytes depends on the numbering that the long way gives the tensors.
    let may_skip = first.light_workloads && !first.compiles && rules.steering.is_neutral();
    if !may_skip || rules.policy.is_layer_by_layer || graph.layers().iter().all(is_view) {
        return Ok(None);
    }
    let part = Part::whole(graph, 0);
    match compile(&part) {
        Ok(compiled) => {
            let refusals = vec![Vec::new(); graph.layers().len()];
            let placement = Placement { graph: graph.clone(), refusals, parts: vec![part] };
            Ok(Some((placement, vec![compiled])))
        }
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(Error::Cancelled),
        Err(_) => Ok(None),
    }
}
