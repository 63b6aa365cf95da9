//! Families of generated cases. Each kind of layer has one, which is declared beside its generator.

use std::fmt::Debug;
use std::sync::LazyLock;

use tenon::graph::{Graph, Layer};

use super::builder::{CaseBuilder, Outputs};
use super::{
    attention, chain, detection, elementwise, fourier, indexing, matrix, movement, recurrent,
    reduction, spatial,
};
use crate::tolerance::Class;

pub(super) type Generator = fn(&mut CaseBuilder) -> Outputs;
type Classifier = fn(&Graph, &Layer) -> Class;

pub(crate) const CHAINS: &str = "chains";

pub(super) struct Family {
    /// The kind of its layer, or [`CHAINS`].
    pub name: &'static str,
    pub generate: Generator,
    /// How many cases each variant gets in a common data type. Other types get an eighth.
    pub cases: usize,
    /// What a backend is likely to take or refuse as a whole, so that each gets cases of its own.
    pub variants: Vec<String>,
    /// Decides the tolerance of a layer of this kind.
    class: Classifier,
}

impl Family {
    pub fn new(name: &'static str, generate: Generator, cases: usize, class: Classifier) -> Self {
        Self { name, generate, cases, variants: vec![String::new()], class }
    }

    pub fn of<T: Debug>(self, variants: &[T]) -> Self {
        self.named(variants.iter().map(|variant| format!("{variant:?}")))
    }

    pub fn named(self, variants: impl IntoIterator<Item: ToString>) -> Self {
        Self { variants: variants.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    pub fn to(self, types: impl IntoIterator<Item: ToString>) -> Self {
        self.named(types.into_iter().map(|name| format!("to {}", name.to_string())))
    }
}

pub(super) static ALL: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let chains = Family::new(CHAINS, chain::chain, 32, |_, _| Class::Composite);
    let groups = [
        spatial::families(),
        matrix::families(),
        attention::families(),
        recurrent::families(),
        elementwise::families(),
        reduction::families(),
        movement::families(),
        indexing::families(),
        detection::families(),
        fourier::families(),
    ];
    groups.into_iter().flatten().chain([chains.named(chain::first_links())]).collect()
});

impl Class {
    /// A `Custom` layer has no family, and nothing is known of its arithmetic.
    pub fn of(graph: &Graph, layer: &Layer) -> Self {
        let family = ALL.iter().find(|family| family.name == layer.op.name());
        family.map_or(Self::Composite, |family| (family.class)(graph, layer))
    }
}
