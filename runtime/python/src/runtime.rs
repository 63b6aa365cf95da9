//! Finding backends and loading a model.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::{PyResult, Python};
use pyo3::{pyclass, pymethods};
use tenon::{BackendDescription, Discovery, Origin, RuntimeBuilder};

use crate::call::detached;
use crate::model::Model;
use crate::network::Network;
use crate::settings::{self, Pairs};
use crate::signals::SlowToDrop;

/// The id, version, origin, priority, whether it is isolated, and each option with its value.
type Backend = (String, String, String, i32, bool, Vec<(String, String)>);
/// The path, id and reason.
type Skipped = (OsString, Option<String>, String);

#[pyclass(frozen, module = "tenon._native")]
pub struct Runtime(SlowToDrop<tenon::Runtime>);

#[pymethods]
impl Runtime {
    #[new]
    fn new(
        py: Python<'_>,
        settings: Pairs,
        vendor_paths: Vec<PathBuf>,
        helper: (PathBuf, Vec<OsString>),
    ) -> PyResult<Self> {
        crate::log::start();
        detached(py, || {
            let mut defaults = settings::defaults();
            defaults.runtime = defaults.runtime.helper(helper.0).helper_arguments(helper.1);
            let builder = defaults.set_all(settings)?.runtime;
            let builder = vendor_paths.into_iter().fold(builder, RuntimeBuilder::backend_path);
            Ok(Self(builder.build()?.into()))
        })
    }

    /// Starts the backends that are used only when named, too.
    fn discovery(&self, py: Python<'_>) -> PyResult<(Vec<Backend>, Vec<Skipped>, Vec<OsString>)> {
        let backend = |backend: &BackendDescription| {
            let BackendDescription { id, version, origin, priority, isolated, options, .. } =
                backend.clone();
            let options = options.into_iter().map(|option| (option.name, option.value)).collect();
            (id, version, origin.to_string(), priority, isolated, options)
        };
        detached(py, || {
            let Discovery { skipped, searched, .. } = self.0.discovery().clone();
            Ok((
                self.0.backends().map(backend).collect(),
                skipped.into_iter().map(|it| (it.path.into(), it.id, it.reason)).collect(),
                searched.into_iter().map(OsString::from).collect(),
            ))
        })
    }

    fn load(&self, py: Python<'_>, model: &Model, settings: Pairs) -> PyResult<Network> {
        let model = model.0.clone();
        let has_state = !model.states().is_empty() || model.kv_cache().is_some();
        let (network, has_plugin) = detached(py, || {
            let settings = settings::defaults().set_all(settings)?;
            let network = self.0.load_with(model, &settings.load)?;
            let is_plugin = |it: &BackendDescription| it.origin != Origin::BuiltIn && !it.isolated;
            let has_plugin =
                network.backend_ids().iter().flat_map(|id| self.0.backend(id)).any(is_plugin);
            Ok((SlowToDrop::from(network), has_plugin))
        })?;
        Ok(Network::new(py, network, has_state, has_plugin))
    }
}
