//! Tells a model from any other, before a backend is asked about it.

use tenon_graph::{Constant, Graph, Tensor, TensorInfo};
use tenon_import::{Evaluator, Model, Port, Stage};

use crate::fingerprint::{Constants, Fingerprint};
use crate::{Error, Result};

/// A hash of the model, whatever its input shapes. The ports' names tell signatures apart.
pub(super) fn identity(model: &Model) -> Result<String> {
    let mut identity = Fingerprint::default();
    for port in model.inputs().iter().chain(model.outputs()) {
        identity.bytes(&port.name);
    }
    match model.content() {
        Some(content) => identity.bytes(content),
        None => {
            let info = |port: &Port| port.info(&port.default_shape().unwrap_or_default());
            let infos: Vec<_> = model.inputs().iter().map(info).collect();
            identity.graph(&model.specialize(&infos, &mut Unneeded)?.graph, Constants::ByContent)
        }
    };
    Ok(identity.finish().to_string())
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

    fn run(&mut self, _: Stage) -> tenon_import::Result<()> {
        refuse()
    }

    fn read(&mut self, _: usize) -> tenon_import::Result<Tensor> {
        refuse()
    }

    fn custom_outputs(&mut self, _: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
        Ok(None)
    }
}
