//! A file format that detects damage: eight bytes of magic, a version, a BLAKE3 checksum and the
//! content.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use blake3::Hasher;

/// The bytes that come before the content.
pub(super) const SEAL: usize = 8 + 4 + blake3::OUT_LEN;

pub(super) struct Format {
    pub magic: &'static [u8; 8],
    /// The version that is written. Every earlier one is read too.
    pub version: u32,
    /// The format's name in error messages.
    pub name: &'static str,
}

/// The beginning of a file.
pub(super) struct Seal {
    pub version: u32,
    checksum: [u8; blake3::OUT_LEN],
}

impl Format {
    /// Replaces the file atomically. The checksum also covers `context`, which is not stored, so a
    /// reader must pass the same `context`.
    pub fn write(&self, path: &Path, context: &[u8], content: &[&[u8]]) -> io::Result<()> {
        let fill = |sink: &mut dyn Write| content.iter().try_for_each(|part| sink.write_all(part));
        replace(path, |file| self.stream(file, context, fill))
    }

    /// Seals what `fill` writes, without holding all of it in memory. `sink` must be empty.
    pub fn stream(
        &self,
        sink: impl Write + Seek,
        context: &[u8],
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut hashed = Hashed { sink: BufWriter::new(sink), hasher: Hasher::new() };
        hashed.hasher.update(context);
        hashed.sink.write_all(&[0; SEAL])?;
        fill(&mut hashed)?;
        let Hashed { mut sink, hasher } = hashed;
        sink.seek(SeekFrom::Start(0))?;
        let (version, checksum) = (self.version.to_le_bytes(), hasher.finalize());
        sink.write_all(&[self.magic, &version[..], checksum.as_bytes()].concat())?;
        sink.flush()
    }

    /// Returns the content. A file of another format is rejected after reading only its seal.
    pub fn read(&self, mut file: impl Read, context: &[u8]) -> io::Result<Vec<u8>> {
        let (mut head, mut content) = (Vec::new(), Vec::new());
        file.by_ref().take(SEAL as u64).read_to_end(&mut head)?;
        let seal = self.seal(&head)?;
        file.read_to_end(&mut content)?;
        seal.check(Hasher::new().update(context).update(&content)).map(|()| content)
    }

    /// Reads the seal from a file's first bytes.
    pub fn seal(&self, head: &[u8]) -> io::Result<Seal> {
        let foreign = || io::Error::other(format!("this is no {}", self.name));
        let rest = head.strip_prefix(self.magic).ok_or_else(foreign)?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let (version, ours) = (u32::from_le_bytes(*version), self.version);
        if !(1..=ours).contains(&version) {
            return Err(io::Error::other(format!(
                "its format is version {version}, and this Tenon reads up to version {ours}; \
                 use a newer Tenon, or compile the model again"
            )));
        }
        Ok(Seal { version, checksum: *rest.first_chunk().ok_or_else(damaged)? })
    }
}

impl Seal {
    /// `hasher` has been given the context and then the content.
    pub fn check(&self, hasher: &Hasher) -> io::Result<()> {
        if hasher.finalize() == self.checksum { Ok(()) } else { Err(damaged()) }
    }
}

/// Has `write` fill a new file, which then takes the place of `path` atomically.
pub(super) fn replace(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Keep the extension, so that the cache trims temporary files left by a killed writer.
    let suffix = Path::new("draft").with_extension(path.extension().unwrap_or_default());
    // `tempfile` would make the file private. `create_new` follows the umask.
    let create = |path: &Path| File::create_new(path);
    let mut file = tempfile::Builder::new().suffix(&suffix).make_in(folder, create)?;
    write(file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged or incomplete")
}

/// Hashes what passes through it.
struct Hashed<W> {
    sink: W,
    hasher: Hasher,
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes).inspect(|&count| _ = self.hasher.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
