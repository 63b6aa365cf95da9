//! Loading a model, which makes a network.

use tenon_import::Model;

use super::{Loaded, Network};
use crate::{Error, LoadOptions, Result, Runtime, placement_file};

impl Runtime {
    /// Loads a [`Model`] or a [`Graph`](tenon_graph::Graph) on the default backends.
    pub fn load(&self, model: impl Into<Model>) -> Result<Network> {
        self.load_with(model, &LoadOptions::new())
    }

    /// Loads a [`Model`] or a [`Graph`](tenon_graph::Graph). If its input shapes are known, it is compiled for them.
    pub fn load_with(&self, model: impl Into<Model>, options: &LoadOptions) -> Result<Network> {
        if self.0.compile_only {
            return Err(Error::Setting("this runtime was built only to compile".into()));
        }
        let model = model.into();
        let options = placement_file::resolve(self, &model, options)?;
        Network::open(self, model, &options, Loaded::make_ready)
    }
}
