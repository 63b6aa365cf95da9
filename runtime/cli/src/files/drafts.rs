//! Writes a command's files all together or not at all.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use tenon::Model;

use crate::streams::redirected_to;

/// What a command reads, and so must not write over.
#[derive(Clone, Default)]
pub struct Sources {
    model: Option<Model>,
    /// Other input files, each with the argument that names it on the command line.
    others: Vec<(&'static str, PathBuf)>,
}

impl Sources {
    /// The model's file, and those that hold its weights.
    pub fn of(model: &Model) -> Self {
        Self { model: Some(model.clone()), others: Vec::new() }
    }

    pub fn add(&mut self, argument: &'static str, path: Option<&Path>) {
        self.others.extend(path.map(|path| (argument, path.into())));
    }

    /// Fails if `output` is one of them, by any name.
    pub fn check(&self, output: &Path) -> Result<()> {
        self.model.iter().try_for_each(|model| model.check_output(output))?;
        for (argument, path) in &self.others {
            ensure!(
                !tenon::is_same_file(output, path),
                "{} is read as {argument}; name another file",
                output.display()
            );
        }
        Ok(())
    }
}

/// Output files that are written to temporary files, the *drafts*, and renamed by `commit`. If this
/// is dropped before then, no file has changed.
pub struct Drafts {
    sources: Sources,
    /// By destination.
    files: BTreeMap<PathBuf, TempPath>,
    /// A device, a pipe or a standard stream must be written to, not replaced.
    streams: Vec<(PathBuf, Vec<u8>)>,
}

impl Drafts {
    /// No draft may replace one of `sources`.
    pub fn new(sources: &Sources) -> Self {
        Self { sources: sources.clone(), files: BTreeMap::new(), streams: Vec::new() }
    }

    pub fn add(&mut self, path: &Path, content: Vec<u8>) -> Result<()> {
        let is_device = fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir());
        if is_device || redirected_to(path).is_some() {
            self.sources.check(path)?;
            self.streams.push((path.into(), content));
            return Ok(());
        }
        self.draft(place_for(path, &self.sources)?, &content).with_context(|| cannot_write(path))
    }

    fn draft(&mut self, place: PathBuf, content: &[u8]) -> Result<()> {
        let folder = place.parent().unwrap_or(&place);
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        if let Ok(existing) = fs::metadata(&place) {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.write_all(content)?;
        let earlier = self.files.insert(place, file.into_temp_path());
        ensure!(earlier.is_none(), "it is named for two results");
        Ok(())
    }

    /// Puts each file in its place.
    pub fn commit(self) -> Result<()> {
        for (path, content) in self.streams {
            let written = match redirected_to(&path) {
                Some(mut stream) => stream.write_all(&content).and_then(|()| stream.flush()),
                None => fs::write(&path, content),
            };
            written.with_context(|| cannot_write(&path))?;
        }
        for (place, draft) in self.files {
            draft.persist(&place).map_err(|it| it.error).with_context(|| cannot_write(&place))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The real path of `output`, following links. Fails if a rename to that path would fail, or would
/// destroy something that it should not, such as one of `sources`.
pub fn place_for(output: &Path, sources: &Sources) -> Result<PathBuf> {
    sources.check(output)?;
    let find = || {
        if !output.try_exists()? {
            let is_folder = output.to_string_lossy().ends_with(std::path::is_separator);
            let name = output.file_name().filter(|_| !is_folder).context("it names no file")?;
            let whole = std::path::absolute(output)?;
            return Ok(fs::canonicalize(whole.parent().unwrap_or(&whole))?.join(name));
        }
        let (place, existing) = (fs::canonicalize(output)?, fs::metadata(output)?);
        ensure!(existing.is_file(), "it is not a regular file");
        ensure!(redirected_to(output).is_none(), "the command prints to it; name another file");
        ensure!(!existing.permissions().readonly(), "it is read-only");
        Ok(place)
    };
    find().with_context(|| cannot_write(output))
}
