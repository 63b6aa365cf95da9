//! Where plugins are looked for.

use std::path::{Path, PathBuf};

use super::own_file;

const VARIABLE: &str = "TENON_BACKEND_PATH";

pub(crate) struct Folder {
    pub path: PathBuf,
    /// Whether the user did not name this folder, so that its absence is not reported.
    pub is_default: bool,
}

/// The caller's folders and then, unless they are switched off, the usual ones.
pub(crate) fn search_order(given: &[PathBuf], defaults: bool) -> Vec<Folder> {
    let mut named = given.to_vec();
    let mut usual = Vec::new();
    if defaults {
        named.extend(std::env::var_os(VARIABLE).iter().flat_map(std::env::split_paths));
        let executable = std::env::current_exe().ok();
        let beside = executable.as_deref().and_then(|file| file.parent());
        usual.extend(beside.map(|folder| folder.join("backends")));
        usual.extend(
            beside.and_then(|folder| folder.parent()).map(|root| root.join("lib/tenon/backends")),
        );
        // Look beside `libtenon` too. If Tenon is linked into the executable, that is done above.
        let real = |path: &Path| path.canonicalize().ok();
        let library = own_file()
            .filter(|&file| executable.as_deref().and_then(real).as_deref() != Some(file));
        let installed =
            library.and_then(Path::parent).map(|lib| lib.join("tenon").join("backends"));
        let is_new =
            |folder: &PathBuf| usual.iter().all(|other| real(other).as_ref() != Some(folder));
        usual.extend(installed.filter(is_new));
        usual.extend(dirs::data_dir().map(|folder| folder.join("tenon/backends")));
    }
    let all = named
        .into_iter()
        .map(|path| (path, false))
        .chain(usual.into_iter().map(|path| (path, true)));
    // `absolute` fails on an empty entry, so such an entry never means the working directory.
    all.filter_map(|(path, is_default)| {
        Some(Folder { path: std::path::absolute(path).ok()?, is_default })
    })
    .collect()
}
