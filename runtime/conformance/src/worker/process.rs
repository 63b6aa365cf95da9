//! What the checks need of the operating system.

use std::hint::black_box;

/// A faulty plugin crashes many times over while its case is shrunk.
pub(super) fn forgo_core_dumps() {
    #[cfg(unix)]
    // SAFETY: the limit outlives the call.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
}

/// Without the handlers that a plugin has registered, which may wait for a call that hangs.
pub(super) fn end_at_once() -> ! {
    #[cfg(unix)]
    // SAFETY: nothing is left to be done.
    unsafe {
        libc::_exit(1)
    }
    #[cfg(not(unix))]
    std::process::exit(1)
}

/// Whether this thread keeps subnormal numbers and rounds to nearest.
pub(super) fn has_usual_float_mode() -> bool {
    let subnormal = black_box(f32::MIN_POSITIVE) / black_box(4.0);
    let sum = |part: f32| black_box(1.0) + black_box(f32::EPSILON * part);
    (black_box(subnormal) * black_box(4.0)).to_bits() == f32::MIN_POSITIVE.to_bits()
        && [sum(0.25), sum(0.75)] == [1.0, 1.0 + f32::EPSILON]
}

/// How many threads and descriptors the process has, or zeros where the system does not say.
pub(super) fn resources() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"]
        .map(|list| std::fs::read_dir(list).map_or(0, Iterator::count))
}

/// The bytes of memory that a process has in use, where the system says.
pub(super) fn resident_bytes(process: u32) -> Option<usize> {
    let pages = std::fs::read_to_string(format!("/proc/{process}/statm")).ok()?;
    Some(pages.split(' ').nth(1)?.parse::<usize>().ok()? * super::pages::page_size())
}

/// How many mappings the process has of files whose names hold `name`, or zero if it is not known.
pub(super) fn mappings_of(name: &str) -> usize {
    std::fs::read_to_string("/proc/self/maps").map_or(0, |all| all.matches(name).count())
}

/// An empty file that is in memory, if the system has such files.
#[cfg(unix)]
pub(super) fn memory_file(name: &str) -> std::io::Result<std::fs::File> {
    // Not through the C library, since the wheels' glibc lacks the function.
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into());
    #[cfg(not(target_os = "linux"))]
    tempfile::Builder::new().prefix(name).tempfile().map(tempfile::NamedTempFile::into_file)
}

/// Keeps this thread, and those that it starts, on the processor that it is on.
pub(super) fn keep_to_one_processor() {
    #[cfg(target_os = "linux")]
    // SAFETY: zero is the empty set, and the set outlives the call.
    unsafe {
        let mut set = std::mem::zeroed();
        let current = usize::try_from(libc::sched_getcpu()).ok();
        if let Some(current) = current.filter(|&number| number < libc::CPU_SETSIZE as usize) {
            libc::CPU_SET(current, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
    }
}

/// Whether `work` succeeds in a forked child, or `None` if there can be none.
#[cfg(target_os = "linux")]
pub(super) fn in_fork(work: impl FnOnce() -> bool) -> Option<bool> {
    // SAFETY: the child only does `work`, which is what is being tried, and never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(i32::from(!outcome.unwrap_or(false)));
        }
        let mut status = 0;
        (child > 0 && libc::waitpid(child, &mut status, 0) == child).then_some(status == 0)
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn in_fork(_: impl FnOnce() -> bool) -> Option<bool> {
    None
}
