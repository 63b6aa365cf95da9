//! Checks whether a plugin's path is world-writable, so that any user could replace the plugin.

use std::path::{Path, PathBuf};

/// The world-writable file or folder that exposes `path`, which must be absolute and exist.
#[cfg(unix)]
pub(super) fn open_to_all(path: &Path) -> Option<PathBuf> {
    use std::os::unix::fs::PermissionsExt;

    const OTHERS_WRITE: u32 = 0o002;
    /// In a sticky folder, such as `/tmp`, users cannot rename or delete each other's files.
    const STICKY: u32 = 0o1000;

    fn mode(path: &Path) -> u32 {
        path.metadata().map_or(0, |metadata| metadata.permissions().mode())
    }

    /// A folder along `path`, or along a link's target, in which anyone can replace an entry.
    fn open_on_the_way(path: &Path) -> Option<PathBuf> {
        // `components` drops a trailing slash, with which a link would be followed and not read.
        path.components().as_path().ancestors().find_map(|step| {
            let folder = step.parent()?;
            if mode(folder) & (OTHERS_WRITE | STICKY) == OTHERS_WRITE {
                return Some(folder.into());
            }
            open_on_the_way(&folder.canonicalize().ok()?.join(step.read_link().ok()?))
        })
    }

    let real = path.canonicalize().ok()?;
    // Even a sticky folder lets anyone add a plugin, or a library that the plugin looks for.
    let home = real.parent().filter(|_| !real.is_dir());
    let open = [Some(&*real), home].into_iter().flatten().find(|it| mode(it) & OTHERS_WRITE != 0);
    open.map(PathBuf::from).or_else(|| open_on_the_way(path))
}

#[cfg(not(unix))]
pub(super) fn open_to_all(_: &Path) -> Option<PathBuf> {
    None
}
