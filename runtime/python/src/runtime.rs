//! Finding backends and loading a model.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::{PyResult, Python};
use pyo3::{FromPyObject, pyclass, pymethods};
use tenon::{BackendDescription, Discovery, LoadOptions, Origin, RuntimeBuilder};

use crate::call::detached;
use crate::model::Model;
use crate::network::Network;
use crate::signals::SlowToDrop;

/// The fields of `_discovery.RuntimeSettings`.
#[derive(FromPyObject)]
struct RuntimeSettings {
    backend_paths: Vec<PathBuf>,
    options: Vec<(String, String)>,
    isolate: Isolate,
    threads: usize,
    cache: Option<PathBuf>,
}

#[derive(FromPyObject)]
enum Isolate {
    All(bool),
    Named(Vec<String>),
}

/// The fields of `_session.Recipe` that say how a model is loaded.
#[derive(FromPyObject)]
struct Loading {
    backends: Option<Vec<String>>,
    strict: bool,
    seed: Option<u64>,
}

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
        settings: RuntimeSettings,
        vendor_paths: Vec<PathBuf>,
        helper: (PathBuf, Vec<OsString>),
    ) -> PyResult<Self> {
        crate::log::start();
        let RuntimeSettings { backend_paths, options, isolate, threads, cache } = settings;
        detached(py, || {
            let mut builder = tenon::Runtime::builder().threads(threads);
            builder = builder.helper(helper.0).helper_arguments(helper.1);
            let folders = backend_paths.into_iter().chain(vendor_paths);
            builder = folders.fold(builder, RuntimeBuilder::backend_path);
            builder = cache.into_iter().fold(builder, RuntimeBuilder::cache);
            builder = options.into_iter().fold(builder, |b, (name, value)| b.option(name, value));
            builder = match isolate {
                Isolate::All(all) => builder.isolate_all(all),
                Isolate::Named(ids) => ids.into_iter().fold(builder, RuntimeBuilder::isolate),
            };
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

    fn load(&self, py: Python<'_>, model: &Model, recipe: Loading) -> PyResult<Network> {
        let (model, Loading { backends, strict, seed }) = (model.0.clone(), recipe);
        detached(py, || {
            let has_state = !model.states().is_empty();
            let options =
                seed.into_iter().fold(LoadOptions::new().strict(strict), LoadOptions::seed);
            let options = backends.iter().fold(options, LoadOptions::backends);
            let network = self.0.load_with(model, &options)?;
            let is_plugin = |it: &BackendDescription| it.origin != Origin::BuiltIn && !it.isolated;
            let has_plugin = match &backends {
                Some(ids) => ids.iter().flat_map(|id| self.0.backend(id)).any(is_plugin),
                None => self.0.default_backends().any(is_plugin),
            };
            Ok(Network::new(network, has_state, has_plugin))
        })
    }
}
