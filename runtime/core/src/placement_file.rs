//! The placement file: JSON that names a backend for each layer of one model.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_import::Model;

use crate::compile::identity;
use crate::place::{LayerKey, Preferences};
use crate::{Error, LoadOptions, Result, Runtime};

const FORMAT: &str = "tenon-placement";
/// Raised only by a change that an older reader would misread, since unknown fields are ignored.
/// Every earlier version must still be read.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Head {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PlacementFile {
    #[serde(flatten)]
    head: Head,
    model: ModelEntry,
    threads: usize,
    /// In the order in which a layer falls back.
    backends: Vec<BackendEntry>,
    layers: Vec<LayerEntry>,
}

#[derive(Serialize, Deserialize)]
struct ModelEntry {
    /// Only for people, and for messages.
    name: String,
    hash: String,
}

#[derive(Serialize, Deserialize)]
struct BackendEntry {
    id: String,
    version: String,
}

#[derive(Serialize, Deserialize)]
struct LayerEntry {
    name: String,
    kind: String,
    backend: String,
    /// The model's nodes that it computes, beside the one that it is named after. Files from 0.1
    /// lack this, and their entries serve only a layer of the same name and kind.
    also_computes: Option<Vec<String>>,
}

impl PlacementFile {
    pub fn new(
        runtime: &Runtime,
        model: &Model,
        backends: &[String],
        layers: impl Iterator<Item = (LayerKey, String)>,
        mut nodes: HashMap<LayerKey, Vec<String>>,
    ) -> Result<Self> {
        let backend = |id: &String| {
            let version = runtime.backend(id)?.version.clone();
            Ok(BackendEntry { id: id.clone(), version })
        };
        let layer = |(key, backend): (LayerKey, String)| LayerEntry {
            name: key.name.to_string(),
            kind: key.kind.into(),
            backend,
            also_computes: Some(nodes.remove(&key).unwrap_or_default()),
        };
        let name = model.path().and_then(Path::file_name).unwrap_or_default();
        Ok(Self {
            head: Head { format: FORMAT.into(), version: VERSION },
            model: ModelEntry { name: name.to_string_lossy().into(), hash: identity(model)? },
            threads: runtime.thread_count(),
            backends: backends.iter().map(backend).collect::<Result<_>>()?,
            layers: layers.map(layer).collect(),
        })
    }

    /// Puts the file in `draft`, and that in the place of `path`.
    pub fn write(&self, mut draft: tempfile::NamedTempFile, path: &Path) -> std::io::Result<()> {
        writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let text = str::from_utf8(&bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
        let text = text.trim_start_matches('\u{feff}');
        let foreign = |why: String| format!("this is no placement file from `tenon tune`: {why}");
        let Head { format, version } =
            serde_json::from_str(text).map_err(|error| foreign(error.to_string()))?;
        if format != FORMAT {
            return Err(foreign(format!("its format is `{format}`")));
        }
        if version != VERSION {
            return Err(format!(
                "its format is version {version}, and this Tenon reads version {VERSION}; \
                 use a newer Tenon, or tune the model again"
            ));
        }
        serde_json::from_str(text).map_err(|error| format!("it is damaged: {error}"))
    }

    fn for_another_model(&self) -> String {
        match &*self.model.name {
            "" => "it was made for another model; tune this one".into(),
            name => format!(
                "it was made for another model, or another version or signature of it \
                 (`{name}`); tune this one"
            ),
        }
    }

    /// Gives the nodes their host's names. It fails if the file has a node that the host lacks.
    fn rename(&mut self, names: &HashMap<&str, Vec<&str>>) -> Result<(), String> {
        let lacking =
            |name: &str| format!("there is no node `{name}`, so {}", self.for_another_model());
        let find = |name: &String| names.get(name.as_str()).ok_or_else(|| lacking(name));
        let mut renamed = Vec::new();
        for LayerEntry { name, kind, backend, also_computes } in &self.layers {
            let others = also_computes.iter().flatten().map(find).collect::<Result<Vec<_>, _>>()?;
            let mut others = Vec::from_iter(others.into_iter().flatten().map(|&it| it.into()));
            renamed.extend(find(name)?.iter().map(|&name| LayerEntry {
                name: name.into(),
                kind: kind.clone(),
                backend: backend.clone(),
                also_computes: also_computes.as_ref().map(|_| std::mem::take(&mut others)),
            }));
        }
        self.layers = renamed;
        Ok(())
    }

    fn apply(self, runtime: &Runtime, options: &mut LoadOptions) -> Result<(), String> {
        for BackendEntry { id, version } in &self.backends {
            let backend = runtime.backend(id).map_err(|cause| {
                format!("it needs the backend {id}, or the model must be tuned again: {cause}")
            })?;
            let found = &backend.version;
            if found != version {
                tracing::warn!("the placement was tuned with {id} {version}, and this is {found}");
            }
        }
        let (tuned, threads) = (self.threads, runtime.thread_count());
        if tuned != threads {
            tracing::warn!("the placement was tuned for a thread count of {tuned}, not {threads}");
        }
        let own = || self.backends.iter().map(|backend| backend.id.clone()).collect();
        let listed = options.backends.get_or_insert_with(own);
        let mut preferences = Preferences::default();
        for LayerEntry { name, kind, backend, also_computes } in self.layers {
            if !listed.contains(&backend) {
                let listed = listed.join(", ");
                return Err(format!("it puts `{name}` on {backend}, which is not among {listed}"));
            }
            let key = LayerKey::parse(&name, &kind).map_err(|error| error.to_string())?;
            for node in also_computes.iter().flat_map(|others| others.iter().chain([&name])) {
                // Layers that only rearrange data share the name of the one that they serve.
                let serves = matches!(key.kind, "Transpose" | "Reshape");
                if !(serves && preferences.nodes.contains_key(node.as_str())) {
                    preferences.nodes.insert(node.as_str().into(), backend.clone());
                }
            }
            preferences.layers.insert(key, backend);
        }
        options.policy.preferences = Arc::new(preferences);
        Ok(())
    }
}

/// `options`, with what their placement file says.
pub(crate) fn resolve<'a>(
    runtime: &Runtime,
    model: &Model,
    options: &'a LoadOptions,
) -> Result<Cow<'a, LoadOptions>> {
    let Some(path) = &options.policy.file else { return Ok(Cow::Borrowed(options)) };
    let (hash, mut resolved) = (identity(model)?, options.clone());
    PlacementFile::read(path)
        .and_then(|file| match file.model.hash == hash {
            true => file.apply(runtime, &mut resolved),
            false => Err(file.for_another_model()),
        })
        .map_err(|reason| Error::PlacementFile { path: path.clone(), reason })?;
    Ok(Cow::Owned(resolved))
}

impl Runtime {
    /// Reads the [`tuned`](LoadOptions::tuned) file of `options`, if they have one, for a host that
    /// has parsed the model's file itself. The result serves every partition of the model.
    ///
    /// `nodes` has each node's name in the model and the name that the host gives it. Only by these
    /// is the file known to belong to the model, which is safe since any placement computes alike.
    #[doc(hidden)]
    pub fn tuned_for_host<'a>(
        &self,
        options: &LoadOptions,
        nodes: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<LoadOptions> {
        let mut resolved = options.clone();
        let Some(path) = resolved.policy.file.take() else { return Ok(resolved) };
        let mut names = HashMap::<_, Vec<_>>::new();
        nodes.into_iter().for_each(|(own, hosts)| names.entry(own).or_default().push(hosts));
        PlacementFile::read(&path)
            .and_then(|mut file| file.rename(&names).and_then(|()| file.apply(self, &mut resolved)))
            .map_err(|reason| Error::PlacementFile { path, reason })?;
        Ok(resolved)
    }
}
