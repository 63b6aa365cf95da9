//! A compiled file's JSON header.
//!
//! The names of the fields are the format. None may be renamed or removed, and one that is added
//! needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_import::{Model, Noise};

use super::Result;
use super::data::{Span, StoredConstant};
use super::interface::StoredInterface;
use crate::compile::{Computation, StoredGraph, identity};

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub model: String,
    /// By location: the hash of each file that holds weights of the model.
    pub external: BTreeMap<String, String>,
    pub shapes: Vec<Vec<usize>>,
    pub inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<StoredNoise>,
    pub graph: StoredGraph,
    /// By layer.
    pub refusals: Vec<Vec<StoredRefusal>>,
    pub subgraphs: Vec<StoredPart>,
    pub constants: Vec<StoredConstant>,
    /// Those that have a subgraph, best first. Since version 2.
    #[serde(default)]
    pub backends: Vec<StoredBackend>,
    /// Since version 2.
    pub interface: Option<StoredInterface>,
    /// Since version 2, unless the weights were left in the model.
    pub computation: Option<Computation>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredNoise {
    value: usize,
    shape: Vec<usize>,
    normal: bool,
    seed: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRefusal {
    pub backend: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPart {
    pub backend: String,
    pub layers: Vec<usize>,
    pub graph: StoredGraph,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub compiled: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredBackend {
    pub id: String,
    pub version: String,
    pub fingerprint: String,
}

impl StoredNoise {
    pub fn new((value, noise): &(usize, Noise)) -> Self {
        Self {
            value: *value,
            shape: noise.shape.to_vec(),
            normal: noise.is_normal,
            seed: noise.seed,
        }
    }

    pub fn restore(&self) -> (usize, Noise) {
        let shape = self.shape[..].into();
        (self.value, Noise { shape, is_normal: self.normal, seed: self.seed })
    }
}

impl Header {
    pub fn check_model(&self, model: &Model) -> Result<()> {
        if identity(model)? != self.model {
            let other = "it was compiled from another model, or another version or signature of it, \
                         or with other optional inputs fed";
            return Err(format!("{other}; compile this one again").into());
        }
        // Compare only files that both sides list, since another version of the importer may open
        // other files. The compiled file holds its own copy of any external data that it uses.
        let differs = |(location, hash): &(String, String)| {
            self.external.get(location).is_some_and(|stored| stored != hash)
        };
        match external_hashes(model)?.into_iter().find(differs) {
            Some((location, _)) => Err(format!(
                "it was compiled from other weights than are now in `{location}`; \
                 compile the model again"
            )
            .into()),
            None => Ok(()),
        }
    }

    pub fn has_weights_in_model(&self) -> bool {
        self.constants.iter().any(|constant| matches!(constant, StoredConstant::Model(_)))
    }
}

pub(super) fn external_hashes(model: &Model) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    for (location, file) in model.external_data() {
        let mut hasher = blake3::Hasher::new();
        file.for_each_piece(|piece| _ = hasher.update(piece))?;
        hashes.insert(location.into(), hasher.finalize().to_string());
    }
    Ok(hashes)
}
