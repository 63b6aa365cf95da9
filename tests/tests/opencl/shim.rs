//! A runtime whose GpuCl reaches OpenCL through the shim.

use std::ffi::{CStr, CString, c_char, c_long};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libloading::Library;
use tenon::{Runtime, RuntimeBuilder};
use tenon_tests::PluginFolder;

/// What the device is passed off as. A GPU has small work-groups.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Disguise {
    None,
    DiscreteGpu,
    /// It takes host memory, and keeps a copy of it.
    CachingGpu,
}

struct Loaded {
    library: Library,
    plugin: PluginFolder,
}

static LOADED: LazyLock<Mutex<Loaded>> = LazyLock::new(|| {
    let (shim, plugin) = (PluginFolder::default(), PluginFolder::default());
    shim.add_c("shim", "tests/plugins/opencl_shim.c", &[]);
    plugin.add_rust("gpucl", "tenon-gpucl-backend");
    let kept = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("opencl_shim.so");
    std::fs::copy(shim.file("shim"), &kept).unwrap();
    // SAFETY: every test waits for this to end, and the shim has no initialiser.
    let library = unsafe {
        std::env::set_var("OPENCL_DYLIB_PATH", &kept);
        Library::new(&kept).unwrap()
    };
    Mutex::new(Loaded { library, plugin })
});

/// One test's turn with the shim. It checks at its end that no OpenCL object is left, and that no
/// two buffers were ever over the same host memory.
pub struct Shim(MutexGuard<'static, Loaded>);

impl Shim {
    pub fn new(disguise: Disguise) -> Self {
        let shim = Self(LOADED.lock().unwrap_or_else(PoisonError::into_inner));
        shim.entry::<extern "C" fn(i32)>("shim_reset")(disguise as i32);
        shim
    }

    pub fn builder(&self) -> RuntimeBuilder {
        tenon_tests::builder().backend_path(self.0.plugin.path())
    }

    pub fn runtime(&self) -> Runtime {
        self.builder().build().unwrap()
    }

    /// Lets `skip` such calls pass, and fails the next. If it `stays`, every later call fails too.
    pub fn fail(&self, call: &str, skip: usize, code: i32, stays: bool) {
        let fail = self.entry::<extern "C" fn(*const c_char, c_long, i32, bool)>("shim_fail");
        fail(CString::new(call).unwrap().as_ptr(), skip as c_long, code, stays);
    }

    pub fn break_source(&self) {
        self.entry::<extern "C" fn()>("shim_break_source")();
    }

    pub fn limit_memory(&self, bytes: usize) {
        self.entry::<extern "C" fn(usize)>("shim_limit_memory")(bytes);
    }

    /// The bytes in the device's own buffers.
    pub fn allocated(&self) -> usize {
        self.entry::<extern "C" fn() -> usize>("shim_allocated")()
    }

    pub fn objects(&self) -> c_long {
        self.entry::<extern "C" fn() -> c_long>("shim_objects")()
    }

    /// The calls since the last time, except for releases. `an event` follows each call that has
    /// made one, and `a timed queue` comes before the making of one.
    pub fn calls(&self) -> Vec<String> {
        let journal = self.entry::<extern "C" fn() -> *const c_char>("shim_take_journal")();
        // SAFETY: the journal ends in a zero, and no call is in progress.
        unsafe { CStr::from_ptr(journal) }.to_str().unwrap().lines().map(String::from).collect()
    }

    /// How many of the calls since the last time begin with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.calls().iter().filter(|call| call.starts_with(prefix)).count()
    }

    fn entry<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the callers give the shim's own signatures, and it stays loaded.
        *unsafe { self.0.library.get::<F>(name) }.unwrap()
    }
}

impl Drop for Shim {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.objects(), 0, "objects are leaked");
            let overlaps = self.entry::<extern "C" fn() -> usize>("shim_overlaps")();
            assert_eq!(overlaps, 0, "buffers overlap in the host's memory");
        }
    }
}
