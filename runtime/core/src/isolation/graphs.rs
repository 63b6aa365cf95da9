//! A graph on its way to the helper or back. Its constants keep their ids.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_graph::{Constant, Error, Graph, Limits, Result};

use crate::compile::{Omissions, StoredGraph, aligned_copy};

#[derive(Serialize, Deserialize)]
pub(super) struct SentGraph {
    graph: StoredGraph,
    constants: Vec<(u64, Data)>,
}

#[derive(Serialize, Deserialize)]
enum Data {
    Inline(Vec<u8>),
    Elsewhere(Place),
    /// Only its size, for a receiver that will not read it.
    Withheld(usize),
}

/// Where the receiver finds a constant.
#[derive(Serialize, Deserialize, Clone, Copy, Default)]
pub(super) struct Place {
    pub region: u64,
    pub offset: usize,
    pub size: usize,
}

impl SentGraph {
    /// A constant for which `locate` returns `None` is sent inline.
    pub fn new(graph: &Graph, locate: impl Fn(&Constant) -> Option<Place>) -> Result<Self> {
        Self::withholding(graph, &HashSet::new(), locate)
    }

    /// Like [`new`](Self::new), without the data of the constants whose ids are `withheld`.
    pub fn withholding(
        graph: &Graph,
        withheld: &HashSet<u64>,
        locate: impl Fn(&Constant) -> Option<Place>,
    ) -> Result<Self> {
        let mut constants = Vec::new();
        let graph = StoredGraph::new(graph, |constant| {
            constants.push(constant.clone());
            constants.len() - 1
        });
        let send = |constant: &Constant| match locate(constant) {
            Some(place) => Ok((constant.id(), Data::Elsewhere(place))),
            None if withheld.contains(&constant.id()) => {
                Ok((constant.id(), Data::Withheld(constant.size())))
            }
            None => Ok((constant.id(), Data::Inline(constant.bytes()?.to_vec()))),
        };
        Ok(Self { graph, constants: constants.iter().map(send).collect::<Result<_>>()? })
    }

    /// Rebuilds and validates the graph. Its tensors are numbered as in any graph that has crossed
    /// the ABI, so the proxy and the helper mean the same tensor by the same index.
    pub fn restore(&self, find: impl Fn(u64, Place) -> Option<Constant>) -> Result<Graph> {
        self.restore_noting(&mut Omissions::default(), find)
    }

    /// Like [`restore`](Self::restore). `withheld` makes the constants that came without data.
    pub fn restore_noting(
        &self,
        withheld: &mut Omissions,
        find: impl Fn(u64, Place) -> Option<Constant>,
    ) -> Result<Graph> {
        let restore = |&(id, ref data): &(u64, Data)| match data {
            Data::Inline(bytes) => Ok(Constant::with_id(id, Arc::new(aligned_copy(bytes)?))),
            Data::Withheld(size) => Ok(withheld.constant(Some(id), *size)),
            Data::Elsewhere(place) => find(id, *place)
                .ok_or_else(|| Error::Graph(format!("the constant {id:#x} is unknown"))),
        };
        let constants = self.constants.iter().map(restore).collect::<Result<Vec<_>>>()?;
        Ok(self.graph.restore(&constants, Limits::NONE)?.0)
    }
}
