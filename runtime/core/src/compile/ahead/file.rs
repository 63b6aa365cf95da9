//! Opens a compiled file. Only its header is kept in memory.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_graph::{Limit, Limits};
use tenon_import::{ImportOptions, Model, ModelFile};

use super::data::Reader;
use super::header::Header;
use super::{CompiledSource, FORMAT, IN_MEMORY, INCONSISTENT, Result, unusable};
use crate::compile::sealed::SEAL;

/// About the most memory that a byte of JSON takes once it is parsed.
const PARSED_SIZE: usize = 8;

/// Whether the file begins as those of [`Runtime::compile`](crate::Runtime::compile) do. It reads
/// eight bytes, and is false for a file that cannot be read.
#[doc(hidden)]
pub fn is_compiled_file(path: impl AsRef<Path>) -> bool {
    let (path, mut magic) = (path.as_ref(), [0; 8]);
    // Opening a pipe can wait for ever.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && CompiledFile::recognizes(&magic)
}

/// A file from [`Runtime::compile`](crate::Runtime::compile), which has been checked for damage.
/// Opening it needs no backend. Cheap to clone.
///
/// ```
/// # std::env::set_current_dir("../../tests/examples").unwrap();
/// use tenon::{CompiledFile, ImportOptions, LoadOptions, Model, Runtime};
///
/// let runtime = Runtime::new()?;
/// let bytes = runtime.compile_to_bytes(Model::from_file("digits.tflite")?, &LoadOptions::new())?;
/// let file = CompiledFile::from_bytes(bytes, &ImportOptions::default())?;
/// let network = runtime.load(file.model()?)?;
/// assert_eq!(network.inputs()[0].to_string(), "float32[1, 8, 8, 1]");
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone)]
pub struct CompiledFile(pub(super) Arc<Opened>);

pub(super) struct Opened {
    path: Option<PathBuf>,
    pub bytes: ModelFile,
    pub version: u32,
    pub header: Header,
    data_start: usize,
    /// With their limits fitted to the machine.
    pub options: ImportOptions,
}

impl CompiledFile {
    /// Opens a file of any version. `options` say whether it is copied or mapped, and set the limits.
    pub fn open(path: impl AsRef<Path>, options: &ImportOptions) -> crate::Result<Self> {
        let path = path.as_ref();
        let open = || -> Result<_> {
            let vet = |head: &[u8]| FORMAT.seal(head).map(drop);
            Self::read(ModelFile::open_other(path, options, vet)?, Some(path), options)
        };
        open().map_err(|reason| unusable(path, reason))
    }

    /// Like [`open`](Self::open), for a file's content. It keeps `bytes` for the weights.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        options: &ImportOptions,
    ) -> crate::Result<Self> {
        Self::read(ModelFile::from_bytes(bytes), None, options)
            .map_err(|reason| unusable(IN_MEMORY.as_ref(), reason))
    }

    /// Whether these bytes begin as a compiled file does.
    pub(crate) fn recognizes(bytes: &[u8]) -> bool {
        bytes.starts_with(FORMAT.magic)
    }

    /// A model that stands for the file, and that a runtime loads like any other. Its ports have the
    /// shapes that it was compiled for. It fails for a file that needs the original model.
    pub fn model(&self) -> crate::Result<Model> {
        self.try_model().map_err(|reason| self.error(reason))
    }

    fn try_model(&self) -> Result<Model> {
        let Opened { path, bytes, header, options, .. } = &*self.0;
        let advice = "load the model and name this file with `compiled`, or compile it again";
        let Some(interface) = &header.interface else {
            return Err(format!("a compiled file of version 1 needs its model; {advice}").into());
        };
        if header.has_weights_in_model() {
            return Err(format!("its weights were left in the model; {advice}").into());
        }
        let interface = interface.restore(self.data(), &options.limits)?;
        let logits = options.logits_to_keep.filter(|&count| count > 0);
        let differences = [
            ("signature", options.signature.is_some() && options.signature != interface.signature),
            ("logits-to-keep", logits.is_some() && logits != interface.logits_to_keep),
            ("kv-cache", options.kv_cache.is_some()),
        ];
        if let Some((name, _)) = differences.iter().find(|(_, differs)| *differs) {
            return Err(format!("it was not compiled with this `{name}`; use the model").into());
        }
        let source = (bytes.clone(), path.as_deref());
        Ok(Model::of_compiled(interface, source, self.0.clone(), options.limits)?)
    }

    /// The file that `model` stands for, if it is [compiled](Model::is_compiled).
    pub(crate) fn of(model: &Model) -> Option<Self> {
        model.compiled_content()?.clone().downcast().ok().map(Self)
    }

    fn read(bytes: ModelFile, path: Option<&Path>, options: &ImportOptions) -> Result<Self> {
        let mut options = options.clone();
        options.limits = options.fitted_limits();
        let header_start = SEAL + size_of::<u64>();
        let head = bytes.aligned(0..header_start.min(bytes.size()))?;
        let head = (*head).as_ref();
        let (seal, mut hasher, mut skipped) = (FORMAT.seal(head)?, blake3::Hasher::new(), SEAL);
        bytes.for_each_piece(|piece| _ = hasher.update(&piece[std::mem::take(&mut skipped)..]))?;
        seal.check(&hasher)?;

        let length = u64::from_le_bytes(*head[SEAL..].first_chunk().ok_or(INCONSISTENT)?);
        let length = usize::try_from(length).ok().filter(|&it| it <= bytes.size() - header_start);
        let data_start = header_start + length.ok_or(INCONSISTENT)?;
        let parsed = data_start.saturating_mul(PARSED_SIZE);
        options.limits.check(Limit::TotalBytes, parsed, "reading its header")?;
        let header = serde_json::from_slice((*bytes.aligned(header_start..data_start)?).as_ref())
            .map_err(|error| format!("it is damaged: {error}"))?;
        let (path, version) = (path.map(Path::to_path_buf), seal.version);
        Ok(Self(Arc::new(Opened { path, bytes, version, header, data_start, options })))
    }

    pub(super) fn data(&self) -> Reader<'_> {
        Reader::new(&self.0.bytes, self.0.data_start)
    }

    /// An error that names this file.
    pub(crate) fn error(&self, reason: impl ToString) -> crate::Error {
        unusable(self.0.path.as_deref().unwrap_or(IN_MEMORY.as_ref()), reason)
    }
}

impl CompiledSource {
    pub fn open(&self, limits: Limits) -> crate::Result<CompiledFile> {
        let mut options = ImportOptions::default();
        options.limits = limits;
        match self {
            Self::File(path) => CompiledFile::open(path, &options),
            Self::Bytes(bytes) => CompiledFile::from_bytes(bytes.clone(), &options),
            Self::Open(file) => Ok(file.clone()),
        }
    }
}

impl fmt::Debug for CompiledFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompiledFile").field("path", &self.0.path).finish_non_exhaustive()
    }
}
