//! Finds plugins, and records the reason for each file or folder that is skipped.

mod folders;
mod library;
mod own_file;
mod writers;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use folders::{Folder, search_order};
pub(crate) use library::open;
pub(crate) use own_file::own_file;

use crate::Origin;
use crate::backend::{PluginTable, StartFailure};

/// Where a backend's code is.
pub(crate) enum Source {
    File {
        real: PathBuf,
        shown: PathBuf,
    },
    Linked(fn() -> Result<PluginTable, String>),
    /// The built-in `CpuAcc`. A helper process has it built in too, so it can be isolated.
    #[cfg_attr(not(feature = "cpu-acc"), allow(dead_code))]
    CpuAcc(fn() -> Result<PluginTable, String>),
}

impl Source {
    pub fn origin(&self) -> Origin {
        match self {
            Self::File { shown, .. } => Origin::File(shown.clone()),
            Self::Linked(_) | Self::CpuAcc(_) => Origin::BuiltIn,
        }
    }
}

/// Where the runtime looked for backends, and what it skipped.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Discovery {
    /// Every folder that was looked for, in order.
    pub searched: Vec<PathBuf>,
    /// Every folder and library that was passed over.
    pub skipped: Vec<Skipped>,
}

/// A folder or library that was passed over.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path, or `built-in`.
    pub path: PathBuf,
    /// The id of its backend, if it got as far as giving one.
    pub id: Option<String>,
    /// Why it was skipped.
    pub reason: String,
    /// Whether it crashed or hung in a helper.
    pub(crate) died: bool,
    /// Whether it might otherwise have been in the default list of backends.
    pub(crate) is_missed: bool,
}

impl Skipped {
    fn new(path: PathBuf, id: Option<&str>, reason: String) -> Self {
        tracing::info!("skipped {}: {reason}", path.display());
        Self { path, id: id.map(String::from), reason, died: false, is_missed: true }
    }

    pub(crate) fn failed(origin: &Origin, id: Option<&str>, failure: &StartFailure) -> Self {
        let path = match origin {
            Origin::File(path) => path.clone(),
            Origin::BuiltIn => origin.to_string().into(),
        };
        Self {
            died: matches!(failure, StartFailure::Died(_)),
            ..Self::new(path, id, failure.to_string())
        }
    }
}

impl Discovery {
    fn skip(&mut self, path: &Path, why: Skip) {
        let (Skip::Unusable(reason) | Skip::Needless(reason)) = &why;
        let is_missed = matches!(why, Skip::Unusable(_));
        self.skipped.push(Skipped { is_missed, ..Skipped::new(path.into(), None, reason.clone()) });
    }

    pub(crate) fn skipped_with_id(&self, id: &str) -> Option<&Skipped> {
        self.skipped.iter().find(|skipped| skipped.id.as_deref() == Some(id))
    }

    /// A plugin that died before it gave its id, and so may be any backend that is missing.
    pub(crate) fn crashed_without_id(&self) -> Option<&Skipped> {
        self.skipped.iter().find(|skipped| skipped.died && skipped.id.is_none())
    }
}

/// Why a file or folder is not opened.
enum Skip {
    /// It may hold a backend that is now missing.
    Unusable(String),
    /// The file is not a plugin, or was already found.
    Needless(String),
}

/// The `files` and then the plugins in `folders`, in order, and once for each real file.
pub(crate) fn scan(
    files: &[PathBuf],
    folders: &[Folder],
    allow_world_writable: bool,
    report: &mut Discovery,
) -> Vec<Source> {
    let mut scan = Scan { allow_world_writable, seen: HashMap::new() };
    let mut found = Vec::new();
    for file in files {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.clone());
        match scan.admit_file(&file) {
            Ok(source) => found.push(source),
            Err(reason) => report.skip(&file, reason),
        }
    }
    for Folder { path: folder, is_default } in folders {
        report.searched.push(folder.clone());
        if *is_default && !folder.exists() {
            continue;
        }
        let files = scan.list(folder).unwrap_or_else(|reason| {
            report.skip(folder, reason);
            Vec::new()
        });
        for file in files {
            match check_name(&file).and_then(|()| scan.admit_file(&file)) {
                Ok(source) => found.push(source),
                Err(reason) => report.skip(&file, reason),
            }
        }
    }
    found
}

struct Scan {
    allow_world_writable: bool,
    /// From each real path to the path by which it was first found.
    seen: HashMap<PathBuf, PathBuf>,
}

impl Scan {
    /// The libraries in `folder`, sorted.
    fn list(&mut self, folder: &Path) -> Result<Vec<PathBuf>, Skip> {
        // Check this before `admit` marks the file as seen: its folder may be searched later.
        if folder.is_file() {
            return Err(Skip::Unusable("it is not a folder; give the folder that it is in".into()));
        }
        let mut files: Vec<_> = std::fs::read_dir(self.admit(folder)?)
            .and_then(|entries| entries.map(|entry| Ok(folder.join(entry?.file_name()))).collect())
            .map_err(|error| Skip::Unusable(format!("cannot list it: {error}")))?;
        files.retain(|file| library_stem(file).is_some());
        files.sort();
        Ok(files)
    }

    fn admit_file(&mut self, file: &Path) -> Result<Source, Skip> {
        if !file.exists() && !file.is_symlink() {
            return Err(Skip::Unusable("there is no such file".into()));
        }
        Ok(Source::File { real: self.admit(file)?, shown: file.into() })
    }

    /// The real path of a file or folder that is new and safe to use.
    fn admit(&mut self, path: &Path) -> Result<PathBuf, Skip> {
        let real = path.canonicalize().map_err(|error| {
            Skip::Unusable(match error.kind() {
                ErrorKind::NotFound if path.is_symlink() => "it is a link to nothing".into(),
                ErrorKind::NotFound => "there is no such folder".into(),
                _ => error.to_string(),
            })
        })?;
        if let Some(first) = self.seen.get(&real) {
            return Err(Skip::Needless(format!("it is the same as {}", first.display())));
        }
        // Check this before marking the file as seen: another path to it may be safe.
        if let Some(open) =
            (!self.allow_world_writable).then(|| writers::open_to_all(path)).flatten()
        {
            let open = open.display();
            let reason = format!("anyone may write to {open}; remove that permission, or allow it");
            return Err(Skip::Unusable(reason));
        }
        self.seen.insert(real.clone(), path.into());
        Ok(real)
    }
}

fn check_name(file: &Path) -> Result<(), Skip> {
    if library_stem(file).is_some_and(|stem| stem.ends_with("_backend")) {
        return Ok(());
    }
    Err(Skip::Needless("its name does not end in _backend before the extension".into()))
}

/// The name of a shared library before its `.so[.N…]`, `.dll` or `.dylib`.
fn library_stem(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let versioned = || {
        let (stem, version) = name.rsplit_once(".so.")?;
        version.split('.').all(is_number).then_some(stem)
    };
    let plain = [".so", ".dll", ".dylib"].iter().find_map(|extension| name.strip_suffix(extension));
    plain.or_else(versioned).map(String::from)
}
