//! Reads lists of "name=value". A new setting costs no new symbol.

use std::ffi::c_char;

use tenon::{Scope, Settings};

use crate::arguments::{path, text};
use crate::status::{Failure, Result};

pub(crate) const RUNTIME: &[Scope] = &[Scope::Runtime];
pub(crate) const NETWORK: &[Scope] = &[Scope::File, Scope::Network];

/// `list` must be null, or end with null.
pub(crate) unsafe fn read(
    list: *const *const c_char,
    scopes: &'static [Scope],
) -> Result<Settings> {
    // SAFETY: the caller's promise, and the walk stops at the null.
    let entry = |index| unsafe { text(*list.add(index), "settings") }.ok();
    let mut entries = (0..).take_while(|_| !list.is_null()).map_while(entry);
    // SAFETY: the header has the caller promise that a mapped file does not change.
    entries.try_fold(unsafe { Settings::within(scopes).allow_mmap() }, apply)
}

fn apply(settings: Settings, entry: &[u8]) -> Result<Settings> {
    let Some(at) = entry.iter().position(|&byte| byte == b'=') else {
        let entry = String::from_utf8_lossy(entry);
        return Err(Failure::setting(format!("the setting `{entry}` is not name=value")));
    };
    #[cfg(test)]
    assert!(entry != b"panic=fail", "told to fail");
    let name = String::from_utf8_lossy(&entry[..at]);
    let unreadable = || Failure::setting(format!("the setting `{name}` must be UTF-8"));
    Ok(settings.set(&name, path(&entry[at + 1..]).ok_or_else(unreadable)?)?)
}
