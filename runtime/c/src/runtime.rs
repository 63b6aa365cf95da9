//! The runtime's handle, and its report of discovery.

use std::ffi::c_char;
use std::sync::OnceLock;

use tenon::{BackendDescription, Origin};

use crate::arguments::{Store, destroy, pointer_to, query, result};
use crate::status::{Status, guard};
use crate::{log, settings};

/// Backends and threads, which networks share.
pub struct Runtime {
    pub(crate) inner: tenon::Runtime,
    /// Made when it is first asked for, since that starts backends which nobody has named.
    report: OnceLock<Report>,
}

struct Report {
    backends: Vec<Backend>,
    skipped: Vec<Skipped>,
    _store: Store,
}

/// A backend that can be used. It belongs to its runtime, and may grow.
#[repr(C)]
pub struct Backend {
    /// What the setting "backends" calls it.
    pub id: *const c_char,
    /// Its own version.
    pub version: *const c_char,
    /// The path of its library, or "built-in".
    pub origin: *const c_char,
}

/// A folder or library that was passed over. It belongs to its runtime, and may grow.
#[repr(C)]
pub struct Skipped {
    /// Its path, or "built-in".
    pub path: *const c_char,
    /// Why.
    pub reason: *const c_char,
}

impl Runtime {
    fn report(&self) -> &Report {
        self.report.get_or_init(|| Report::new(&self.inner))
    }
}

impl Report {
    fn new(runtime: &tenon::Runtime) -> Self {
        let mut store = Store::default();
        let describe = |backend: &BackendDescription| Backend {
            id: store.text(&*backend.id),
            version: store.text(&*backend.version),
            origin: match &backend.origin {
                Origin::File(path) => store.text(path.as_os_str().as_encoded_bytes()),
                origin => store.text(origin.to_string()),
            },
        };
        let backends = runtime.backends().map(describe).collect();
        let describe = |skipped: &tenon::Skipped| Skipped {
            path: store.text(skipped.path.as_os_str().as_encoded_bytes()),
            reason: store.text(&*skipped.reason),
        };
        let skipped = runtime.discovery().skipped.iter().map(describe).collect();
        Self { backends, skipped, _store: store }
    }
}

/// Finds and starts the backends. One that cannot be used is no error, but a warning
/// when a network goes without it; see also `tenon_runtime_skipped`.
///
/// It takes the settings for a runtime, such as "threads=2" or "CpuAcc.isa=avx2".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_create(
    settings: *const *const c_char,
    runtime: *mut *mut Runtime,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (runtime, settings) =
            unsafe { (result(runtime, "runtime")?, settings::read(settings, settings::RUNTIME)?) };
        log::start();
        let inner = settings.runtime.build()?;
        *runtime = Box::into_raw(Box::new(Runtime { inner, report: OnceLock::new() }));
        Ok(())
    })
}

/// Frees the handle, which may be NULL. The backends stop when its last network has gone too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_destroy(runtime: *mut Runtime) {
    // SAFETY: the header's rules.
    unsafe { destroy(runtime) }
}

/// How many backends can be used. This and the next three calls also start those, such as GpuCl,
/// that otherwise wait until they are named.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_backend_count(
    runtime: *const Runtime,
    count: *mut usize,
) -> Status {
    let read = |it: &Runtime| Ok(it.report().backends.len());
    // SAFETY: the header's rules.
    unsafe { query((runtime, "runtime"), (count, "count"), read) }
}

/// A backend, in the default order of preference.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_backend(
    runtime: *const Runtime,
    index: usize,
    backend: *mut *const Backend,
) -> Status {
    let read = |it: &Runtime| pointer_to(&it.report().backends, index, "backend");
    // SAFETY: the header's rules.
    unsafe { query((runtime, "runtime"), (backend, "backend"), read) }
}

/// How many folders and libraries were passed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_skipped_count(
    runtime: *const Runtime,
    count: *mut usize,
) -> Status {
    let read = |it: &Runtime| Ok(it.report().skipped.len());
    // SAFETY: the header's rules.
    unsafe { query((runtime, "runtime"), (count, "count"), read) }
}

/// One of them, with the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_runtime_skipped(
    runtime: *const Runtime,
    index: usize,
    skipped: *mut *const Skipped,
) -> Status {
    let read = |it: &Runtime| pointer_to(&it.report().skipped, index, "skipped path");
    // SAFETY: the header's rules.
    unsafe { query((runtime, "runtime"), (skipped, "skipped"), read) }
}
