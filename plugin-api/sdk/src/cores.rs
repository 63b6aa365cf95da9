//! The processor's cores, which may be big and little ones.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

/// How many shares of a loop each thread gets where cores differ.
const FINE_SHARES: usize = 4;

/// The cores that a thread may run on, the fastest first.
///
/// A core's speed is its *capacity*, as Linux's scheduler sees it. Clock rates are no substitute:
/// a little core is slow mostly for other reasons, and a scheduler that knows no capacities does not
/// move busy threads to the big cores. So without capacities, all cores count as equal.
#[derive(Debug, Clone)]
pub struct Cores {
    /// Where `sys` and `proc` are.
    root: PathBuf,
    /// Empty if the system does not tell them apart.
    cores: Vec<Core>,
}

#[derive(Debug, Clone, Copy)]
struct Core {
    number: u16,
    capacity: u64,
}

impl Cores {
    /// Those in the calling thread's CPU set.
    pub fn detect() -> Self {
        Self::described_in(Path::new("/"))
    }

    /// Reads `proc` and `sys` in another folder than `/`, such as a test's description of a phone.
    pub fn described_in(root: &Path) -> Self {
        let read = |file: PathBuf| std::fs::read_to_string(file).ok();
        let core = |number| {
            let capacity = read(folder(root, number).join("cpu_capacity"))?;
            Some(Core { number, capacity: capacity.trim().parse::<u32>().ok()?.into() })
        };
        let cores = || -> Option<Vec<Core>> {
            let status = read(root.join("proc/thread-self/status"))?;
            let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
            // A CPU set may name cores that are switched off, or that could be plugged in.
            let online = numbers(&read(root.join("sys/devices/system/cpu/online"))?)?;
            numbers(allowed?)?.into_iter().filter(|it| online.contains(it)).map(core).collect()
        };
        let mut cores = cores().unwrap_or_default();
        cores.sort_by_key(|core| Reverse(core.capacity));
        Self { root: root.into(), cores }
    }

    /// How many of `available` threads a run should use.
    ///
    /// Every layer waits for its last share, and a small layer cannot be cut finely. So cores of
    /// under half the fastest's capacity are left out, unless they have over two thirds of the total.
    #[doc(hidden)]
    pub fn useful_threads(&self, available: usize) -> usize {
        let Some(fastest) = self.cores.first() else { return available };
        let fast = self.cores.partition_point(|core| 2 * core.capacity >= fastest.capacity);
        let (kept, slow) = self.cores.split_at(fast);
        if slow.is_empty() || capacity(slow) > 2 * capacity(kept) {
            return available;
        }
        available.min(fast)
    }

    /// The cores that this many busy threads end up on.
    #[must_use]
    pub fn fastest(mut self, threads: usize) -> Self {
        self.cores.truncate(threads);
        self
    }

    /// How many tasks for each thread a parallel loop needs, so that the faster cores can take
    /// over from the slower. It is 1 if equal shares take at most a quarter longer than ideal ones.
    pub fn shares_per_thread(&self) -> usize {
        let slowest = self.cores.last().map_or(0, |core| core.capacity);
        let with_equal_shares = slowest * self.cores.len() as u64;
        if 4 * capacity(&self.cores) > 5 * with_equal_shares { FINE_SHARES } else { 1 }
    }

    /// The folder in which Linux describes a core, for one core of each capacity.
    pub fn folders(&self) -> Vec<PathBuf> {
        if self.cores.is_empty() {
            return vec![folder(&self.root, 0)];
        }
        let kinds = self.cores.chunk_by(|a, b| a.capacity == b.capacity);
        kinds.map(|alike| folder(&self.root, alike[0].number)).collect()
    }
}

fn folder(root: &Path, number: u16) -> PathBuf {
    root.join(format!("sys/devices/system/cpu/cpu{number}"))
}

fn capacity(cores: &[Core]) -> u64 {
    cores.iter().map(|core| core.capacity).sum()
}

/// Those in a list such as `0-3,6`.
fn numbers(list: &str) -> Option<Vec<u16>> {
    let mut numbers = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    const RK3588: &[u32] = &[414, 414, 414, 414, 1024, 1024, 1002, 1002];
    const ONE_THREE_FOUR: &[u32] = &[325, 325, 325, 325, 828, 828, 828, 1024];
    const TWO_SIX: &[u32] = &[380, 380, 380, 380, 380, 380, 1024, 1024];

    fn write(file: PathBuf, text: &str) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    }

    fn describe(capacities: &[u32], allowed: &str) -> TempDir {
        let root = TempDir::new().unwrap();
        let status = format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{allowed}\nMems_allowed:\t1");
        write(root.path().join("proc/thread-self/status"), &status);
        let online = format!("0-{}", capacities.len() - 1);
        write(root.path().join("sys/devices/system/cpu/online"), &online);
        for (number, capacity) in (0..).zip(capacities) {
            write(folder(root.path(), number).join("cpu_capacity"), &capacity.to_string());
        }
        root
    }

    fn cores(capacities: &[u32], allowed: &str) -> Cores {
        Cores::described_in(describe(capacities, allowed).path())
    }

    #[test]
    fn little_cores_get_no_threads() {
        assert_eq!(cores(RK3588, "0-7").useful_threads(8), 4);
        assert_eq!(cores(ONE_THREE_FOUR, "0-7").useful_threads(8), 4);
        assert_eq!(cores(TWO_SIX, "0-7").useful_threads(8), 2);
    }

    #[test]
    fn cores_that_are_equal_or_nearly_so_all_get_threads() {
        assert_eq!(cores(&[1024; 64], "0-63").useful_threads(64), 64);
        assert_eq!(cores(&[1024, 1024, 740, 740, 740, 740], "0-5").useful_threads(6), 6);
    }

    #[test]
    fn only_the_cpu_set_and_the_quota_count() {
        assert_eq!(cores(RK3588, "0-3").useful_threads(4), 4);
        assert_eq!(cores(RK3588, "0,2-3,5,7").useful_threads(5), 2);
        assert_eq!(cores(RK3588, "0-7").useful_threads(3), 3);
        assert_eq!(cores(RK3588, "0-255").useful_threads(8), 4);
        // Six little cores do far more than the one big core beside them.
        assert_eq!(cores(TWO_SIX, "0-6").useful_threads(7), 7);
    }

    #[test]
    fn cores_count_as_equal_if_a_file_is_missing_or_damaged() {
        let system = "sys/devices/system/cpu";
        let files = [&format!("{system}/cpu2/cpu_capacity"), &format!("{system}/online")];
        for file in files.map(String::as_str).into_iter().chain(["proc/thread-self/status"]) {
            for text in [None, Some(""), Some("-1"), Some("Cpus_allowed_list: 0-99999999999")] {
                let root = describe(RK3588, "0-7");
                match text {
                    None => fs::remove_file(root.path().join(file)).unwrap(),
                    Some(text) => write(root.path().join(file), text),
                }
                let cores = Cores::described_in(root.path());
                assert_eq!((cores.useful_threads(8), cores.shares_per_thread()), (8, 1), "{file}");
                assert_eq!(cores.folders(), [folder(root.path(), 0)]);
            }
        }
    }

    #[test]
    fn shares_are_fine_only_where_a_slow_core_takes_part() {
        let shares =
            |capacities, threads| cores(capacities, "0-7").fastest(threads).shares_per_thread();
        assert_eq!([1, 4, 5, 8].map(|threads| shares(RK3588, threads)), [1, 1, 4, 4]);
        assert_eq!([4, 8].map(|threads| shares(ONE_THREE_FOUR, threads)), [1, 4]);
        assert_eq!([2, 3].map(|threads| shares(TWO_SIX, threads)), [1, 4]);
        assert_eq!([8, 16].map(|threads| shares(&[1024; 8], threads)), [1, 1]);
    }
}
