//! The user's say in which backends a layer may use.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tenon_graph::{Layer, Op};
use wildmatch::WildMatch;

use crate::suggest::hint;
use crate::{Error, LoadOptions, Result};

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
pub(crate) type Preferences = HashMap<LayerKey, String>;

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

/// Backends are given by their index among the network's members.
pub(crate) struct Steering {
    /// The members that any layer may use come first; the rest are only there for pins.
    listed: usize,
    pins: Vec<(Matcher, usize)>,
    bans: Vec<(Matcher, usize)>,
    preferences: HashMap<LayerKey, usize>,
}

impl Steering {
    pub fn new(options: &LoadOptions, members: &[&str], listed: usize) -> Result<Self> {
        let resolve = |rules: &[(Selector, String)]| {
            let mut resolved = Vec::new();
            for (selector, id) in rules {
                let matcher = Matcher::new(selector)?;
                resolved.extend(
                    members.iter().position(|member| member == id).map(|member| (matcher, member)),
                );
            }
            Ok::<_, Error>(resolved)
        };
        let prefer = |(key, id): (&LayerKey, &String)| {
            Some((key.clone(), members[..listed].iter().position(|member| member == id)?))
        };
        let preferences = options.preferences.iter().filter_map(prefer).collect();
        let (pins, bans) = (resolve(&options.pins)?, resolve(&options.bans)?);
        Ok(Self { listed, pins, bans, preferences })
    }

    /// The members that `layer` is offered to, in order.
    pub(super) fn candidates(&self, layer: &Layer) -> VecDeque<usize> {
        if let Some(&(_, pinned)) = self.pins.iter().rfind(|(matcher, _)| matcher.matches(layer)) {
            return [pinned].into();
        }
        let preferred = self.preferences.get(&LayerKey::of(layer)).copied();
        let others = (0..self.listed).filter(|&member| Some(member) != preferred);
        preferred.into_iter().chain(others).collect()
    }

    pub(super) fn forbids(&self, layer: &Layer, member: usize) -> bool {
        self.bans.iter().any(|(matcher, banned)| *banned == member && matcher.matches(layer))
    }
}
