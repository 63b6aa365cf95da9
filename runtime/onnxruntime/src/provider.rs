//! One session's provider: it claims partitions of each graph, and then hands over their kernels.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result, anyhow, bail};
use ort_sys::{OrtGraph, OrtNode};
use tenon_import::onnx_fragment::{Node, Weights};
use tracing::{info, warn};

use crate::ep_context::{self, Content};
use crate::graph::{Graph, Left, describe, has_subgraphs};
use crate::kernel::{Kernel, Program};
use crate::options::{Entries, Setup};
use crate::ort::{Lent, Offer, Ports, abi};
use crate::selection::select;
use crate::trial::Trial;

/// Earlier releases do not give a fused node what its nodes' subgraphs take from outside, and may give
/// the fused nodes of two offers the same name. With those, no offer is answered after the first that was compiled.
const FUSES_CONTROL_FLOW: u32 = 27;

pub struct Provider {
    setup: Setup,
    contexts: ep_context::Options,
    is_old_release: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_compiled: bool,
    model_path: Option<PathBuf>,
    /// Kept from a subgraph's offer for the next, since opening the model's file reads all of it.
    weights: Option<Weights>,
    /// The partitions of the latest offer, until ONNX Runtime asks for them.
    claims: Vec<Claim>,
}

struct Claim {
    /// What the graph calls the program's inputs and outputs.
    ports: Ports,
    /// Nothing else can run an `EPContext` node, so its failure is kept to fail the session with.
    program: Result<Program>,
    content: Option<Result<Content>>,
    /// Whether it is an `EPContext` node, whose inputs must all be passed, constant or not.
    is_context: bool,
}

impl Provider {
    pub fn new(entries: &Entries, release: u32) -> Result<Self> {
        Ok(Self {
            setup: Setup::new(entries)?,
            contexts: ep_context::Options::new(entries),
            is_old_release: release < FUSES_CONTROL_FLOW,
            state: Mutex::default(),
        })
    }

    /// ONNX Runtime offers each subgraph before the graph that holds it. It offers the model again if
    /// it has replaced a node that nobody took by the node's function body.
    pub fn claim(
        &self,
        graph: Lent<'_, OrtGraph>,
        support: Lent<'_, abi::SupportInfo>,
    ) -> Result<()> {
        let (mut state, parent) = (self.state(), graph.parent()?);
        let operator = parent.map(Lent::operator).transpose()?;
        if !self.may_claim(operator.as_deref(), &state) {
            return Ok(());
        }
        state.model_path = graph.model_path()?;
        let fresh = Weights::new(state.model_path.clone(), &self.setup.import);
        let mut weights = state.weights.take().unwrap_or(fresh);
        state.claims.clear();
        let control =
            parent.filter(|_| matches!(operator.as_deref(), Some("If" | "Loop" | "Scan")));
        if !control.map_or(Ok(false), |node| self.takes_whole(node, &mut weights))? {
            let offer = graph.offer(&mut weights)?;
            for (nodes, claim) in self.claims(&offer, &weights, state.model_path.as_deref()) {
                offer.claim(support, &nodes, !claim.is_context)?;
                state.claims.push(claim);
            }
        }
        state.weights = parent.map(|_| weights);
        Ok(())
    }

    /// `parent` is the operator of the node whose subgraph is offered, if one is.
    fn may_claim(&self, parent: Option<&str>, state: &State) -> bool {
        match parent {
            None => !(self.is_old_release && state.has_compiled),
            // ONNX Runtime expands this operator, and cannot copy a fused node along with its body.
            Some("SequenceMap") => false,
            // Only a model's own nodes can become `EPContext` nodes.
            Some(_) => !self.is_old_release && !self.contexts.is_written,
        }
    }

    /// Whether all of a node's subgraphs are accepted. They are then claimed with the node itself, so
    /// that a loop runs inside Tenon.
    fn takes_whole(&self, node: Lent<'_, OrtNode>, weights: &mut Weights) -> Result<bool> {
        for (_, body) in node.subgraphs()? {
            let offer = body.offer(weights)?;
            let (graph, trial) =
                (Graph::new(&offer.graph, &offer.opsets), Trial { setup: &self.setup, weights });
            if !offer.unavailable.is_empty() || !trial.refusals_of_all(&graph).is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The kernel of the fused node `name`, and its `EPContext` node if those are written.
    pub fn compile(&self, name: &str, fused: &Ports) -> Result<(Kernel, Option<Node>)> {
        let mut state = self.state();
        state.has_compiled = true;
        let is_it = |claim: &Claim| fused.outputs.iter().any(|it| claim.ports.outputs.contains(it));
        let Some(place) = state.claims.iter().position(is_it) else {
            bail!("ONNX Runtime asks for the partition {name}, which was not claimed");
        };
        let Claim { ports, program, content, .. } = state.claims.swap_remove(place);
        let kernel = Kernel::new(program?, &ports, fused)?;
        let write =
            |content| self.contexts.write(name, ports, content, state.model_path.as_deref());
        let node = content.map(|content| content.and_then(write)).transpose();
        Ok((kernel, node.context("cannot make an EPContext node")?))
    }

    fn claims(
        &self,
        offer: &Offer<'_>,
        weights: &Weights,
        model_path: Option<&Path>,
    ) -> Vec<(Vec<usize>, Claim)> {
        let (graph, trial) =
            (Graph::new(&offer.graph, &offer.opsets), Trial { setup: &self.setup, weights });
        let (mut left, mut claims) = (offer.unavailable.clone(), Vec::new());
        for (place, node) in graph.nodes.iter().enumerate() {
            if ep_context::is_ours(node) {
                let program = self.contexts.load(&self.setup, node, model_path);
                let program = program.with_context(|| format!("cannot load {}", describe(node)));
                let ports = Ports { inputs: node.inputs.clone(), outputs: node.outputs.clone() };
                let again =
                    || Err(anyhow!("the model has such nodes already; export the original"));
                let content = self.contexts.is_written.then(again);
                claims.push((vec![place], Claim { ports, program, content, is_context: true }));
                left.insert(place, String::new());
            } else if has_subgraphs(node) && self.is_old_release {
                left.insert(
                    place,
                    format!("control flow needs ONNX Runtime 1.{FUSES_CONTROL_FLOW}"),
                );
            }
        }
        for partition in select(&trial, &graph, &mut left) {
            let content =
                self.contexts.is_written.then(|| Content::of(&self.setup, weights, &partition));
            let ports = partition.program.ports();
            claims.push((
                partition.nodes,
                Claim { ports, program: Ok(partition.program), content, is_context: false },
            ));
        }
        left.retain(|&place, _| {
            !ep_context::is_ours(&graph.nodes[place]) && !offer.is_assigned(place)
        });
        self.report(&graph, &left, &claims);
        claims
    }

    fn report(&self, graph: &Graph<'_>, left: &Left, claims: &[(Vec<usize>, Claim)]) {
        let taken: usize = claims.iter().map(|(nodes, _)| nodes.len()).sum();
        let (all, count) = (graph.nodes.len(), claims.len());
        info!(
            "takes {taken} of {all} nodes, in {count} partition{}",
            if count == 1 { "" } else { "s" }
        );
        for (&place, reason) in left {
            let node = describe(&graph.nodes[place]);
            // The session is then about to fail, with a message that does not say why.
            if self.setup.forbids_fallback {
                warn!("ONNX Runtime keeps {node}: {reason}");
            } else {
                info!("ONNX Runtime keeps {node}: {reason}");
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
