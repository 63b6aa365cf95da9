//! A session's options.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::Result;
use ort_sys::OrtSessionOptions;

use super::{Lent, Owned, c_str, path};

impl Lent<'_, OrtSessionOptions> {
    /// Its configuration entries, among which are the providers' options.
    pub fn entries(self) -> Result<BTreeMap<String, OsString>> {
        let api = self.api;
        let pairs = Owned(self.get(api.GetSessionOptionsConfigEntries)?, api.ReleaseKeyValuePairs);
        let (mut keys, mut values, mut count) = Default::default();
        // SAFETY: both lists hold `count` C strings, which `pairs` owns.
        unsafe {
            (api.GetKeyValuePairs)(pairs.0, &mut keys, &mut values, &mut count);
            let entry =
                |at| (c_str(*keys.add(at)).to_string_lossy().into(), path(*values.add(at)).into());
            Ok((0..count).map(entry).collect())
        }
    }
}
