//! Opens a shared library and asks it for its table.

use std::error::Error;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::Path;

use elf::endian::AnyEndian;
use elf::{ElfStream, ParseError};
use libloading::Library;
use tenon_abi::{TENON_NEWEST_LEVEL, TenonPluginEntry};

use crate::backend::PluginTable;

const ENTRY: &str = "tenon_plugin_entry";

pub(crate) fn open(path: &Path) -> Result<PluginTable, String> {
    // Opening a pipe would wait for ever.
    if !path.is_file() {
        return Err("it is not a file".into());
    }
    if is_cut_short(path) {
        return Err("it is cut short; copy it again".into());
    }
    // SAFETY: placing a library in a backend folder is how users say that they trust its code.
    let library = unsafe { load(path) }.map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        format!("it cannot be loaded as a library: {cause}")
    })?;
    // Never unload the library: its threads may still run, and pointers into it are still held.
    let library = ManuallyDrop::new(library);
    // SAFETY: by the contract, this symbol has this type and its table lasts for good.
    unsafe {
        let entry = library.get::<TenonPluginEntry>(ENTRY);
        let entry = entry.map_err(|_| format!("it is no plugin: it does not export {ENTRY}"))?;
        // An old plugin may answer only to the level that it knows.
        let mut tables = (1..=TENON_NEWEST_LEVEL).rev().map(|level| entry(level));
        PluginTable::read(tables.find(|table| !table.is_null()).unwrap_or(std::ptr::null()))
    }
}

/// Whether an ELF file is truncated. The system's loader would map it and die of SIGBUS.
fn is_cut_short(path: &Path) -> bool {
    let (Ok(file), Ok(metadata)) = (File::open(path), path.metadata()) else { return false };
    match ElfStream::<AnyEndian, _>::open_stream(file) {
        Ok(elf) => elf
            .segments()
            .iter()
            .any(|segment| segment.p_offset.saturating_add(segment.p_filesz) > metadata.len()),
        // The ELF tables lie past the end of the file. The loader reports any other defect.
        Err(error) => matches!(error, ParseError::BadOffset(_)),
    }
}

/// Binds every symbol now, so that a missing one is a refusal and not a crash in the first run.
#[cfg(unix)]
unsafe fn load(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: the caller trusts the library's initialisers.
    unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Library::from)
}

/// Looks for the plugin's own libraries beside it, and never in the working directory.
#[cfg(windows)]
unsafe fn load(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::windows::{self, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS as DEFAULT};
    let flags = DEFAULT | windows::LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
    // SAFETY: the caller trusts the library's initialisers.
    unsafe { windows::Library::load_with_flags(path, flags) }.map(Library::from)
}
