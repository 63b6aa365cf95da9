//! Finds the library or program that holds the runtime's own code.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The real path of that file. Plugins and the helper are installed relative to `libtenon`.
pub(crate) fn own_file() -> Option<&'static Path> {
    static FILE: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| file_at(own_file as *const ())?.canonicalize().ok());
    FILE.as_deref()
}

/// Reads `/proc/self/maps`, because `dladdr` may give a path relative to an old working directory.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn file_at(code: *const ()) -> Option<PathBuf> {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (head, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let range = str::from_utf8(head).ok()?.split(' ').next()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&code.addr()).then(|| OsStr::from_bytes(path).into())
    })
}

#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
fn file_at(code: *const ()) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: zero is valid for every field, and the name lasts while this code is mapped.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code.cast(), &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|path| path.is_absolute())
}

#[cfg(windows)]
fn file_at(code: *const ()) -> Option<PathBuf> {
    use std::ffi::OsString;
    use std::os::windows::ffi::OsStringExt;

    use windows_sys::Win32::System::LibraryLoader as loader;

    let flags = loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS
        | loader::GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let (mut module, mut name) = (std::ptr::null_mut(), vec![0; 1 << 15]);
    // SAFETY: the module is the one that is running, and the buffer has the length that is given.
    let length = unsafe {
        (loader::GetModuleHandleExW(flags, code.cast(), &mut module) != 0)
            .then(|| loader::GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32))?
    };
    (length > 0).then(|| OsString::from_wide(&name[..length as usize]).into())
}
