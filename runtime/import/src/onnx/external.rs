//! Tensor data that lies in files beside the model.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use tenon_graph::{Constant, TensorInfo};

use super::proto;
use crate::budget::{Budget, Effort};
use crate::error::{bail, ensure, invalid};
use crate::file::{Access, ModelFile};
use crate::{Error, Result, mistake};

/// The data files of one model, each opened once.
#[derive(Clone)]
pub(super) struct ExternalFiles {
    model: Option<PathBuf>,
    access: Access,
    opened: BTreeMap<String, ModelFile>,
    /// By real path, since many locations can name the same file.
    by_path: BTreeMap<PathBuf, ModelFile>,
}

impl ExternalFiles {
    pub fn new(model: Option<&Path>, access: Access) -> Self {
        Self {
            model: model.map(Into::into),
            access,
            opened: BTreeMap::new(),
            by_path: BTreeMap::new(),
        }
    }

    pub fn into_opened(self) -> BTreeMap<String, ModelFile> {
        self.opened
    }

    pub fn constant(
        &mut self,
        tensor: &proto::Tensor,
        info: &TensorInfo,
        budget: &Budget,
    ) -> Result<Constant> {
        let name = &tensor.name;
        let entry = |key: &str| tensor.external.iter().find(|e| e.key == key).map(|e| &e.value);
        let number = |key: &str, default: usize| match entry(key) {
            Some(text) => text.parse().map_err(|_| invalid!("tensor `{name}`: bad {key} `{text}`")),
            None => Ok(default),
        };
        let location =
            entry("location").ok_or_else(|| invalid!("tensor `{name}` names no data file"))?;
        let start = number("offset", 0)?;
        // Some writers leave a length of zero to mean the tensor's own.
        let length = Some(number("length", 0)?).filter(|&n| n > 0).unwrap_or(info.byte_size());
        let end = start.saturating_add(length);
        let file = self.open(location, budget)?;
        let size = file.size();
        ensure!(
            end <= size,
            "the data file `{location}` is truncated or belongs to another model: it has {size} \
             bytes, and tensor `{name}` ends at {end}; download it again"
        );
        file.constant(name, info, start..end)
    }

    fn open(&mut self, location: &str, budget: &Budget) -> Result<&ModelFile> {
        if !self.opened.contains_key(location) {
            let path = self.locate(location)?;
            let known = self.by_path.get(&path).cloned();
            // A model's hash reads the file once more for each further name.
            budget.spend(Effort::Read, known.as_ref().map_or(0, |file| file.size()))?;
            let vet = |head: &[u8]| match mistake::failed_download(head) {
                Some(what) => bail!("the data file `{location}` is {what}"),
                None => Ok(()),
            };
            let file = known.map_or_else(|| ModelFile::open(&path, self.access, vet), Ok)?;
            self.by_path.insert(path, file.clone());
            self.opened.insert(location.into(), file);
        }
        Ok(&self.opened[location])
    }

    fn locate(&self, location: &str) -> Result<PathBuf> {
        let model = self.model.as_deref().ok_or_else(|| {
            invalid!("the weights are in the file `{location}`, so load the model by its path")
        })?;
        let outside = || invalid!("the data file `{location}` lies outside the model's folder");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let resolve = |path: &Path| {
            path.canonicalize().map_err(|cause| Error::Io { path: path.into(), cause })
        };
        let folder = model.parent().filter(|p| *p != Path::new("")).unwrap_or(Path::new("."));
        let path = match resolve(&folder.join(location)) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Err(invalid!(
                "the model's weights are in `{location}`, which is missing; put that file in the \
                 model's folder"
            )),
            path => path,
        }?;
        // Download caches, such as Hugging Face's, symlink the model and its data into one folder.
        let beside_target = resolve(model)?.parent().is_some_and(|store| path.starts_with(store));
        if !path.starts_with(resolve(folder)?) && !beside_target {
            return Err(outside());
        }
        ensure!(path.is_file(), "the data file `{location}` is no regular file");
        Ok(path)
    }
}
