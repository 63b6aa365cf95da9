//! Places by measurement.
//!
//! Each backend is timed at the head of the list, and layer by layer. The layers' times suggest
//! mixtures. Every candidate is then judged by whole inferences alone, so copies and lost fusions
//! count as they really cost.

mod measure;
mod propose;
mod search;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use measure::Bench;
use search::{Search, Tried};
use tenon_graph::TensorView;
use tenon_import::Model;

use crate::place::LayerKey;
use crate::placement_file::PlacementFile;
use crate::{CompiledFile, Error, LoadOptions, REFERENCE, Result, Runtime};

/// A placement that [`Runtime::tune`] timed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// Each backend that got layers, with their number.
    pub backends: Vec<(String, usize)>,
    /// Whether its layers were chosen by their times, and not by a list of backends.
    pub is_mixture: bool,
    /// How many subgraphs it has.
    pub subgraphs: usize,
    /// How long a whole inference takes.
    pub time: Duration,
}

impl Runtime {
    /// Times placements of a model on the backends of `options`, and writes the best to a file for
    /// [`LoadOptions::tuned`]. Gives all that were timed: the chosen one, then the fastest first.
    ///
    /// ```no_run
    /// use tenon::{LoadOptions, Model, Runtime, TensorView};
    ///
    /// let (runtime, model) = (Runtime::new()?, Model::from_file("model.tflite")?);
    /// let pixels = vec![0.5f32; 224 * 224 * 3];
    /// let inputs = [TensorView::from_slice([1, 224, 224, 3], &pixels)?];
    /// runtime.tune(model.clone(), &LoadOptions::new(), &inputs, "placement.json")?;
    /// let network = runtime.load_with(model, &LoadOptions::new().tuned("placement.json"))?;
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn tune(
        &self,
        model: impl Into<Model>,
        options: &LoadOptions,
        inputs: &[TensorView<'_>],
        file: impl AsRef<Path>,
    ) -> Result<Vec<Trial>> {
        let (model, path): (Model, _) = (model.into(), file.as_ref());
        model.check_output(path)?;
        if let Some(file) = CompiledFile::of(&model) {
            return Err(file.error("it is compiled already, and tuning needs the model itself"));
        }
        let unwritable = |error: std::io::Error| Error::PlacementFile {
            path: path.into(),
            reason: format!("it cannot be written: {}", error.kind()),
        };
        // Before the minutes that tuning may take.
        draft_beside(path).map_err(unwritable)?;
        let backends = self.backends_to_tune(options)?;
        let instances = backends.iter().map(|id| self.instance(id)).collect::<Result<_>>()?;
        let bench = Bench { runtime: self, instances, model, options, inputs };
        let mut search = Search::new(&bench, backends);
        let winner = search.run()?;
        let winner = search.tried.swap_remove(winner);

        let (backends, layers) = (fallback_order(&winner), choices(&winner));
        let nodes = search.absorbed_nodes();
        let file = PlacementFile::new(self, &bench.model, &backends, layers.into_iter(), nodes)?;
        draft_beside(path).and_then(|draft| file.write(draft, path)).map_err(unwritable)?;
        search.tried.sort_by_key(|tried| tried.time);
        Ok([&winner].into_iter().chain(&search.tried).map(describe).collect())
    }

    fn backends_to_tune(&self, options: &LoadOptions) -> Result<Vec<String>> {
        let mut ids: Vec<String> = Vec::new();
        let listed = match &options.backends {
            Some(listed) => listed.clone(),
            None => self
                .default_list(options.policy.needs_every_backend())?
                .into_iter()
                .map(String::from)
                .collect(),
        };
        for id in listed {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        if ids.is_empty() {
            return Err(Error::Setting("the list of backends is empty".into()));
        }
        Ok(ids)
    }
}

/// Unlike a temporary file's, its permissions follow the umask.
fn draft_beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let path = std::path::absolute(path)?;
    tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| File::create_new(path))
}

/// The backends that have layers, so that the file needs no others, and the reference if it was
/// listed, for layers that other shapes or branches bring.
fn fallback_order(tried: &Tried) -> Vec<String> {
    let is_used = |id: &String| tried.placed.iter().any(|(_, backend)| backend == id);
    let mut order = tried.candidate.order.clone();
    order.retain(|id| id == REFERENCE || is_used(id) || tried.placed.is_empty());
    for (_, pinned) in &tried.placed {
        if !order.contains(pinned) {
            order.push(pinned.clone());
        }
    }
    order
}

/// One backend for each key. Of layers that share a key, some may have fallen back, so it is the
/// one that was asked first.
fn choices(tried: &Tried) -> Vec<(LayerKey, String)> {
    let (mut choices, mut places) = (Vec::new(), HashMap::new());
    for (key, backend) in &tried.placed {
        let rank = |id: &String| {
            let position = tried.candidate.order.iter().position(|listed| listed == id);
            (tried.candidate.preferences.layers.get(key) != Some(id), position)
        };
        let place = *places.entry(key).or_insert_with(|| {
            choices.push((key.clone(), backend.clone()));
            choices.len() - 1
        });
        if rank(backend) < rank(&choices[place].1) {
            choices[place].1.clone_from(backend);
        }
    }
    choices
}

fn describe(tried: &Tried) -> Trial {
    let count = |id: String| {
        let count = tried.placed.iter().filter(|(_, backend)| *backend == id).count();
        (count > 0).then_some((id, count))
    };
    Trial {
        backends: fallback_order(tried).into_iter().filter_map(count).collect(),
        is_mixture: tried.is_mixture(),
        subgraphs: tried.subgraphs,
        time: tried.time,
    }
}
