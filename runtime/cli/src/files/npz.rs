//! NumPy's format for several named arrays: a zip archive of .npy files.

use std::io::Cursor;
use std::rc::Rc;

use anyhow::{Context, Result};
use tenon::{Tensor, TensorInfo};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{names, npy};

/// How such a file begins, and how an empty one does.
pub const MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

/// An array that is still compressed. Its header is checked first, as a guard against zip bombs.
pub struct Member {
    archive: ZipArchive<Cursor<Rc<[u8]>>>,
    index: usize,
}

impl Member {
    /// Unpacks the array, if `admit` accepts its type and shape.
    pub fn read(&self, admit: impl FnOnce(&TensorInfo) -> Result<()>) -> Result<Tensor> {
        let mut archive = self.archive.clone();
        let member = archive.by_index(self.index).context("the archive cannot be unpacked")?;
        let (name, length) = (member.name().to_owned(), member.size());
        npy::read(member, length, admit).with_context(|| format!("member `{name}`"))
    }
}

/// Every array with its key, in the archive's order.
pub fn list(content: Rc<[u8]>) -> Result<Vec<(String, Member)>> {
    let archive = ZipArchive::new(Cursor::new(content)).context("the archive is damaged")?;
    let array = |index| {
        let (key, extension) = archive.name_for_index(index)?.rsplit_once('.')?;
        // The Finder packs each file's attributes under its name, in a folder of its own.
        let is_array = extension.eq_ignore_ascii_case("npy") && !key.starts_with("__MACOSX/");
        is_array.then(|| (key.to_owned(), Member { archive: archive.clone(), index }))
    };
    Ok((0..archive.len()).filter_map(array).collect())
}

/// An archive of `tensors`, in order, under keys made from `names`.
pub fn encode<'a>(names: impl IntoIterator<Item = &'a str>, tensors: &[Tensor]) -> Result<Vec<u8>> {
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (key, tensor) in names::archive_keys(names).iter().zip(tensors) {
        archive.start_file(format!("{key}.npy"), options)?;
        npy::write(&tensor.view(), &mut archive)?;
    }
    Ok(archive.finish()?.into_inner())
}
