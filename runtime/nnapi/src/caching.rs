//! Keeps what backends compile where the client says.
//!
//! The client's token is not used. Tenon knows what it has cached by its content, so a token that is
//! given to two models cannot mix them up.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tenon::{LoadOptions, Model, Network, Runtime};

pub enum Cache {
    /// Tenon's compile cache, in this folder.
    Folder(PathBuf),
    /// A compiled file. This is how Android gives a support library its cache.
    File(File),
}

impl Cache {
    /// Like any cache, it costs only time if it cannot be used.
    pub fn load(
        &self,
        runtime: &Runtime,
        model: Model,
        options: LoadOptions,
    ) -> tenon::Result<Network> {
        let file = match self {
            Self::Folder(folder) => return runtime.load_with(model, &options.cache(folder)),
            Self::File(file) => file,
        };
        let adopt = |bytes: Vec<u8>| {
            let options = options.clone().compiled_bytes(bytes).match_by_content(true);
            runtime.load_with(model.clone(), &options)
        };
        if let Some(stored) = read(file).ok().filter(|bytes| !bytes.is_empty()) {
            match adopt(stored) {
                Ok(network) => return Ok(network),
                Err(why) => tracing::info!(target: "tenon", "compiling again: {why}"),
            }
        }
        match runtime.compile_to_bytes(model.clone(), &options) {
            Ok(bytes) => {
                if let Err(why) = file.set_len(0).and_then(|()| file.write_all_at(&bytes, 0)) {
                    tracing::warn!(target: "tenon", "cannot write to the cache file: {why}");
                }
                adopt(bytes)
            }
            Err(why) => {
                tracing::info!(target: "tenon", "nothing is cached: {why}");
                runtime.load_with(model, &options)
            }
        }
    }
}

/// The file's position is shared with the client's descriptor, and stays where it is.
fn read(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len().try_into().map_err(io::Error::other)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    bytes.resize(size, 0);
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}
