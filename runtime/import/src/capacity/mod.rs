//! How much memory this process may have, which the default of `total_bytes` follows.

#[cfg(any(target_os = "linux", target_os = "android"))]
mod cgroup;

use tenon_graph::Limits;

/// `limits`, with `total_bytes` fitted to this process unless somebody has set it.
pub(crate) fn fit(limits: Limits) -> Limits {
    // The rest is for the program, the system, and what the counts miss.
    limits.fit_to_memory(|| ceilings().into_iter().flatten().min().map(|bytes| bytes / 8 * 7))
}

#[cfg(unix)]
fn ceilings() -> Vec<Option<u64>> {
    // SAFETY: `sysconf` only answers a question.
    let number = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    let physical = || number(libc::_SC_PHYS_PAGES)?.checked_mul(number(libc::_SC_PAGESIZE)?);
    // These two count addresses, of which libraries and threads have taken many already.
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
        #[cfg(any(target_os = "linux", target_os = "android"))]
        cgroup::memory_limit(),
    ]
}

/// A figure of the process's status, in bytes. Only Linux tells.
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
    // The second is what the system or this process may commit, whichever is less.
    let sizes = [status.ullTotalPhys, status.ullTotalPageFile, status.ullAvailVirtual];
    sizes.map(|size| is_known.then_some(size)).into()
}

#[cfg(not(any(unix, windows)))]
fn ceilings() -> Vec<Option<u64>> {
    Vec::new()
}
