//! The user's say in which backends a layer may use.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};

use tenon_graph::{Graph, Layer, Op, TensorId};
use wildmatch::WildMatch;

use super::signed::converts_sign;
use super::{Member, Placement, Policy, SteeringRule};
use crate::suggest::hint;
use crate::sync::lock;
use crate::{ACCELERATED, Error, REFERENCE, Result};

/// Selects layers of the simplified graph.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selector {
    /// By name, in which `*` stands for any text and `?` for any one character.
    Name(String),
    /// By kind, such as `Conv2d`.
    Kind(String),
}

/// Finds a layer again at other shapes and in other stages. Layers that share one move together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct LayerKey {
    pub name: Arc<str>,
    pub kind: &'static str,
}

impl LayerKey {
    pub fn of(layer: &Layer) -> Self {
        Self { name: layer.name.clone(), kind: layer.op.name() }
    }

    pub fn parse(name: &str, kind: &str) -> Result<Self> {
        Ok(Self { name: name.into(), kind: known_kind(kind)? })
    }
}

/// The backend that each layer is offered to first.
#[derive(Default)]
pub(crate) struct Preferences {
    pub layers: HashMap<LayerKey, String>,
    /// By the name of a node of the model. Whatever the passes are, a layer is named after one of
    /// the nodes that it computes, so this serves the layers that `layers` does not know.
    pub nodes: HashMap<Arc<str>, String>,
}

impl Preferences {
    fn of(&self, layer: &Layer) -> Option<&String> {
        self.layers.get(&LayerKey::of(layer)).or_else(|| self.nodes.get(&layer.name))
    }
}

fn is_adapter(graph: &Graph, layer: &Layer) -> bool {
    let data_type = |ids: &[TensorId]| graph.info(ids[0]).data_type();
    match layer.op {
        Op::Reshape(_) | Op::Transpose(_) => true,
        Op::Cast(_) => data_type(&layer.inputs) == data_type(&layer.outputs),
        _ => false,
    }
}

fn known_kind(name: &str) -> Result<&'static str> {
    let kinds = || Op::SCHEMAS.iter().map(|schema| schema.name);
    let unknown = || format!("there is no kind of layer `{name}`; {}", hint(name, kinds()));
    kinds().find(|&kind| kind == name).ok_or_else(|| Error::Setting(unknown()))
}

enum Matcher {
    Name(WildMatch),
    Kind(&'static str),
}

impl Matcher {
    fn new(selector: &Selector) -> Result<Self> {
        match selector {
            Selector::Name(pattern) => Ok(Self::Name(WildMatch::new(pattern))),
            Selector::Kind(name) => known_kind(name).map(Self::Kind),
        }
    }

    fn matches(&self, layer: &Layer) -> bool {
        match self {
            Self::Name(pattern) => pattern.matches(&layer.name),
            Self::Kind(kind) => layer.op.name() == *kind,
        }
    }
}

/// A rule whose backend is a member of the network.
struct Bound {
    rule: SteeringRule,
    matcher: Matcher,
    member: usize,
}

/// Backends are given by their index among the network's members.
pub(crate) struct Steering {
    pins: Vec<Bound>,
    bans: Vec<Bound>,
    /// The members that any layer may use. The others are only there for some layers.
    ids: Vec<String>,
    /// The member that is asked after those about an adapter.
    adapter: Option<usize>,
    /// Whether it is asked about every adapter, and not only about conversions of the sign.
    has_all_adapters: bool,
    /// The member that is asked last, once the load is over.
    last_resort: Option<usize>,
    /// The layers that it has been given.
    helped: Mutex<HashSet<LayerKey>>,
    is_loaded: AtomicBool,
    preferences: Arc<Preferences>,
    /// The placement file that the preferences are from.
    file: Option<PathBuf>,
    stale_file_warning: Once,
}

impl Steering {
    pub fn new(policy: &Policy, members: &[Member], listed: usize) -> Result<Self> {
        let resolve = |rules: &[SteeringRule]| {
            let mut resolved = Vec::new();
            for rule in rules {
                let matcher = Matcher::new(&rule.layers)?;
                let member = members.iter().position(|it| *it.backend.id == *rule.backend);
                resolved.extend(member.map(|member| Bound { rule: rule.clone(), matcher, member }));
            }
            Ok::<_, Error>(resolved)
        };
        let unlisted =
            |id: &str| (listed..members.len()).find(|&it| *members[it].backend.id == *id);
        Ok(Self {
            pins: resolve(&policy.pins)?,
            bans: resolve(&policy.bans)?,
            ids: members[..listed].iter().map(|member| member.backend.id.to_string()).collect(),
            adapter: unlisted(ACCELERATED)
                .or(unlisted(REFERENCE))
                .filter(|_| policy.has_cpu_adapters || policy.has_cpu_conversions),
            has_all_adapters: policy.has_cpu_adapters,
            last_resort: unlisted(REFERENCE).filter(|_| policy.has_last_resort),
            helped: Mutex::default(),
            is_loaded: false.into(),
            preferences: policy.preferences.clone(),
            file: policy.file.clone(),
            stale_file_warning: Once::new(),
        })
    }

    pub fn end_load(&self) {
        self.is_loaded.store(true, Ordering::Relaxed);
    }

    /// Warns if the last resort has layers that were not pinned to it, unless it has had them before.
    pub fn warn_of_last_resort(&self, Placement { graph, refusals, parts }: &Placement) {
        let parts = parts.iter().filter(|part| Some(part.member) == self.last_resort);
        let layers = parts.flat_map(|part| &part.layers);
        let refused = layers.filter_map(|&at| Some((&graph.layers()[at], refusals[at].first()?)));
        let mut refused =
            refused.filter(|(layer, _)| lock(&self.helped).insert(LayerKey::of(layer)));
        if let Some((layer, refusal)) = refused.next() {
            let shapes = Vec::from_iter(graph.inputs().iter().map(|&id| graph.info(id).shape()));
            tracing::warn!(
                "{REFERENCE} helps with the inputs {shapes:?}, since the backends refuse {} of \
                 the layers, such as {} `{}` ({refusal})",
                refused.count() + 1,
                layer.op.name(),
                layer.name,
            );
        }
    }

    /// Warns, once in a network's life, if the placement file does not know some of these layers.
    pub fn warn_of_stale_file(&self, graph: &Graph) {
        let Some(file) = &self.file else { return };
        // Whether a tensor is converted depends on the placement itself.
        let is_unknown = |layer: &&Layer| {
            self.pin(layer).is_none()
                && self.preferences.of(layer).is_none()
                && !converts_sign(graph, layer)
        };
        let mut unknown = graph.layers().iter().filter(is_unknown);
        let Some(first) = unknown.next() else { return };
        self.stale_file_warning.call_once(|| {
            tracing::warn!(
                "the placement file {} does not match {} of {} layers, such as {} `{}`; \
                 they go by the order of backends until the model is tuned again",
                file.display(),
                unknown.count() + 1,
                graph.layers().len(),
                first.op.name(),
                first.name,
            );
        });
    }

    /// Notes which rules select one of these layers.
    pub(super) fn note_selections(&self, graph: &Graph) {
        for Bound { rule, matcher, .. } in self.pins.iter().chain(&self.bans) {
            let selects = graph.layers().iter().any(|layer| matcher.matches(layer));
            rule.is_accounted_for.fetch_or(selects, Ordering::Relaxed);
        }
    }

    /// Warns, once, of each rule that has selected no layer. That is no error, since another branch
    /// of the model, or another shape, may have such a layer.
    pub fn warn_of_idle_rules(&self) {
        for (setting, rules) in [("pin", &self.pins), ("forbid", &self.bans)] {
            for Bound { rule: SteeringRule { layers, backend, is_accounted_for }, .. } in rules {
                if !is_accounted_for.swap(true, Ordering::Relaxed) {
                    let pattern = match layers {
                        Selector::Name(pattern) => pattern.clone(),
                        Selector::Kind(kind) => format!("kind:{kind}"),
                    };
                    tracing::warn!(
                        "`{setting} {pattern}={backend}` selects no layer so far; it \
                         applies to the layers that simplification leaves, which `tenon plan` lists"
                    );
                }
            }
        }
    }

    /// Whether every layer is offered to the first member first.
    pub(super) fn is_neutral(&self) -> bool {
        let Preferences { layers, nodes } = &*self.preferences;
        self.pins.is_empty() && self.bans.is_empty() && layers.is_empty() && nodes.is_empty()
    }

    pub fn pin(&self, layer: &Layer) -> Option<usize> {
        self.pins.iter().rfind(|pin| pin.matcher.matches(layer)).map(|pin| pin.member)
    }

    /// The members that `layer` is offered to, in order.
    pub(super) fn candidates(&self, graph: &Graph, layer: &Layer) -> VecDeque<usize> {
        if let Some(pinned) = self.pin(layer) {
            return [pinned].into();
        }
        let preferred =
            self.preferences.of(layer).and_then(|id| self.ids.iter().position(|it| it == id));
        let others = (0..self.ids.len()).filter(|&member| Some(member) != preferred);
        let last = self.last_resort.filter(|_| self.is_loaded.load(Ordering::Relaxed));
        let adapter = self.adapter.filter(|_| {
            converts_sign(graph, layer) || (self.has_all_adapters && is_adapter(graph, layer))
        });
        preferred.into_iter().chain(others).chain(adapter.or(last)).collect()
    }

    /// Whether a rule selects the layer by its kind, and so would not select the layer's parts.
    pub(super) fn selects_by_kind(&self, layer: &Layer) -> bool {
        let mut matchers = self.pins.iter().chain(&self.bans).map(|bound| &bound.matcher);
        matchers.any(|matcher| matches!(matcher, Matcher::Kind(_)) && matcher.matches(layer))
    }

    pub(super) fn is_last_resort(&self, member: usize) -> bool {
        self.last_resort == Some(member)
    }

    pub(super) fn forbids(&self, layer: &Layer, member: usize) -> bool {
        self.bans.iter().any(|ban| ban.member == member && ban.matcher.matches(layer))
    }
}
