//! A file format that detects damage: eight bytes of magic, a version, a BLAKE3 checksum and the
//! content.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use blake3::{Hash, Hasher};

pub(super) struct Format {
    pub magic: &'static [u8; 8],
    pub version: u32,
    /// The format's name in error messages.
    pub name: &'static str,
}

impl Format {
    /// Replaces the file atomically. The checksum also covers `context`, which is not stored, so a
    /// reader must pass the same `context`.
    pub fn write(&self, path: &Path, context: &[u8], content: &[&[u8]]) -> io::Result<()> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Keep the extension, so that the cache trims temporary files left by a killed writer.
        let suffix = Path::new("draft").with_extension(path.extension().unwrap_or_default());
        // `tempfile` would make the file private. `create_new` follows the umask.
        let create = |path: &Path| File::create_new(path);
        let mut file = tempfile::Builder::new().suffix(&suffix).make_in(folder, create)?;
        self.write_to(&mut file, context, content)?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }

    pub fn write_to(
        &self,
        mut sink: impl Write,
        context: &[u8],
        content: &[&[u8]],
    ) -> io::Result<()> {
        let (version, sum) = (self.version.to_le_bytes(), checksum(context, content));
        let head = [self.magic, &version[..], sum.as_bytes()];
        head.iter().chain(content).try_for_each(|part| sink.write_all(part))
    }

    /// Returns the content. A file of another format is rejected after reading only its header.
    pub fn read(&self, mut file: impl Read, context: &[u8]) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        file.by_ref().take(8 + 4 + blake3::OUT_LEN as u64).read_to_end(&mut head)?;
        let damaged = || io::Error::other("it is damaged or incomplete");
        let foreign = || io::Error::other(format!("this is no {}", self.name));
        let rest = head.strip_prefix(self.magic).ok_or_else(foreign)?;
        let (version, sum) = rest.split_first_chunk().ok_or_else(damaged)?;
        let (theirs, ours) = (u32::from_le_bytes(*version), self.version);
        if theirs != ours {
            return Err(io::Error::other(format!(
                "its format is version {theirs}, and this Tenon reads version {ours}; \
                 use a newer Tenon, or compile the model again"
            )));
        }
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        if checksum(context, &[&content]) == *sum { Ok(content) } else { Err(damaged()) }
    }
}

fn checksum(context: &[u8], content: &[&[u8]]) -> Hash {
    let mut hasher = Hasher::new();
    content.iter().fold(hasher.update(context), |hasher, part| hasher.update(part)).finalize()
}
