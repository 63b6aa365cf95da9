//! Finds how much memory this process may use, which sets the default of `total_bytes`.

#[cfg(any(target_os = "linux", target_os = "android"))]
mod cgroup;

use tenon_graph::Limits;

/// `limits`, with `total_bytes` fitted to this process unless somebody has set it.
pub(crate) fn fit(limits: Limits) -> Limits {
    // Leave an eighth for the host program, the system, and memory that the budget misses.
    limits.fit_to_memory(|| ceilings().into_iter().flatten().min().map(|bytes| bytes / 8 * 7))
}

#[cfg(unix)]
fn ceilings() -> Vec<Option<u64>> {
    // SAFETY: `sysconf` only answers a question.
    let number = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    let physical = || number(libc::_SC_PHYS_PAGES)?.checked_mul(number(libc::_SC_PAGESIZE)?);
    // These two limits count address space, so subtract what libraries and threads already use.
    let left = |resource, usage| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        let is_known = unsafe { libc::getrlimit(resource, &mut limit) } == 0;
        let is_limited = is_known && limit.rlim_cur != libc::RLIM_INFINITY;
        #[allow(clippy::useless_conversion, reason = "the type differs between systems")]
        let most = u64::try_from(limit.rlim_cur).ok().filter(|_| is_limited)?;
        Some(most.saturating_sub(in_use(usage).unwrap_or(0)))
    };
    vec![
        physical(),
        left(libc::RLIMIT_AS, "VmSize:"),
        left(libc::RLIMIT_DATA, "VmData:"),
        // A 32-bit kernel keeps the last GiB of the addresses, however much memory there is.
        (usize::BITS == 32).then_some(3 << 30),
        #[cfg(any(target_os = "linux", target_os = "android"))]
        cgroup::memory_limit(),
    ]
}

/// A field of `/proc/self/status`, in bytes. `None` on systems without that file.
#[cfg(unix)]
fn in_use(name: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let figure = status.lines().find_map(|line| line.strip_prefix(name))?;
    figure.trim_end_matches("kB").trim().parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(windows)]
fn ceilings() -> Vec<Option<u64>> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` is writable, and states its size.
    let is_known = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    // `ullTotalPageFile` is the commit limit of the system or the process, whichever is less.
    let sizes = [status.ullTotalPhys, status.ullTotalPageFile, status.ullAvailVirtual];
    sizes.map(|size| is_known.then_some(size)).into()
}

#[cfg(not(any(unix, windows)))]
fn ceilings() -> Vec<Option<u64>> {
    Vec::new()
}
