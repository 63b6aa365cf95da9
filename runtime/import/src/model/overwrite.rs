//! Keeps results from being written over the files that a model was read from.

use std::path::Path;

use super::Model;
use crate::Result;
use crate::error::ensure;

impl Model {
    /// Fails if `output` is the model's file or one that holds its weights, by any name.
    #[doc(hidden)]
    pub fn check_output(&self, output: &Path) -> Result<()> {
        let Some(path) = self.path() else { return Ok(()) };
        let (folder, shown) = (path.parent().unwrap_or(path), output.display());
        ensure!(!is_same_file(output, path), "{shown} is the model itself; name another file");
        for (name, _) in self.external_data() {
            ensure!(
                !is_same_file(output, &folder.join(name)),
                "{shown} holds the model's weights; name another file"
            );
        }
        Ok(())
    }
}

/// Whether both paths lead to one regular file, through whatever symbolic or hard links.
#[doc(hidden)]
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    // They are opened to be compared, which would wait for ever on a pipe.
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}
