//! The hash by which a compiled file or a placement file identifies its model.
//!
//! The hash must never change, so it covers only what the user gave, and nothing that an importer
//! or a pass decides.

use blake3::{Hash, Hasher};
use tenon_graph::{Constant, Graph, Operand, Tensor, TensorId, TensorInfo};
use tenon_import::{Evaluator, Model, Port, Stage};

use crate::fingerprint::{Constants, Fingerprint};
use crate::{Error, Result};

/// The model's hash, which does not depend on input shapes. External data files are not covered.
pub(crate) fn identity(model: &Model) -> Result<String> {
    let Some(file) = model.file() else {
        let info = |port: &Port| port.info(&port.default_shape().unwrap_or_default());
        let infos: Vec<_> = model.inputs().iter().map(info).collect();
        return Ok(of_computation(&model.specialize(&infos, &mut Unneeded)?).to_string());
    };
    // As in a `Fingerprint`, each item is prefixed by its length.
    let (mut hasher, signature) = (Hasher::new(), model.signature().unwrap_or_default());
    hasher.update(&(file.size() as u64).to_le_bytes());
    file.for_each_piece(|piece| _ = hasher.update(piece))?;
    for name in [signature].into_iter().chain(model.fed().iter().map(String::as_str)) {
        hasher.update(&(name.len() as u64).to_le_bytes()).update(name.as_bytes());
    }
    if let Some(count) = model.logits_to_keep() {
        // No name has this length.
        hasher.update(&u64::MAX.to_le_bytes()).update(&(count as u64).to_le_bytes());
    }
    Ok(hasher.finalize().to_string())
}

/// Each tensor is hashed by how it is computed, so the order of tensors and layers has no effect.
fn of_computation(Stage { graph, inputs, .. }: &Stage) -> Hash {
    let own = |Operand { info, constant, .. }: &Operand| {
        Fingerprint::default()
            .info(info, Constants::ByContent)
            .constant(constant.as_ref(), Constants::ByContent)
            .finish()
    };
    let mut hashes: Vec<_> = graph.operands().iter().map(own).collect();
    let derive = |hash: &mut Hash, source: &[u8], position: usize| {
        let mut derived = Fingerprint::default();
        *hash = derived.bytes(hash.as_bytes()).bytes(source).number(position as u64).finish();
    };
    let finish = |start: &mut Fingerprint, ids: &[TensorId], hashes: &[Hash]| {
        ids.iter().fold(start, |all, id| all.bytes(hashes[id.index()].as_bytes())).finish()
    };
    for (input, &position) in graph.inputs().iter().zip(inputs) {
        derive(&mut hashes[input.index()], &[], position);
    }
    for layer in graph.layers() {
        let source = finish(Fingerprint::default().op(&layer.op), &layer.inputs, &hashes);
        for (position, output) in layer.outputs.iter().enumerate() {
            derive(&mut hashes[output.index()], source.as_bytes(), position);
        }
    }
    finish(&mut Fingerprint::default(), graph.outputs(), &hashes)
}

/// A graph that was built in code has fixed shapes, so nothing in it has to be evaluated.
struct Unneeded;

fn refuse<T>() -> tenon_import::Result<T> {
    Err(Error::ShapesUnknown("a model that was built in code has open shapes".into()).into())
}

impl Evaluator for Unneeded {
    fn fold(&mut self, _: &Graph) -> tenon_import::Result<Vec<Constant>> {
        refuse()
    }

    fn take(&mut self, _: tenon_import::Step) -> tenon_import::Result<()> {
        refuse()
    }

    fn read(&mut self, _: usize) -> tenon_import::Result<Tensor> {
        refuse()
    }

    fn custom_outputs(&mut self, _: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
        Ok(None)
    }
}
