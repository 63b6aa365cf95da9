//! The sizes of the processor's caches.

use tenon_plugin::Cores;

/// The sizes of one core's data caches, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
}

impl Caches {
    /// What fits all of these cores. A size that the processor does not state gets a modest
    /// default. An odd size is clamped.
    pub fn of(cores: &Cores) -> Self {
        Self {
            l1: cache_size(cores, 1).map_or(32 << 10, |size| size.clamp(16 << 10, 128 << 10)),
            l2: cache_size(cores, 2).map_or(256 << 10, |size| size.clamp(128 << 10, 2 << 20)),
        }
    }

    #[cfg(test)]
    pub fn detect() -> Self {
        Self::of(&Cores::detect())
    }
}

#[cfg(target_arch = "x86_64")]
fn cache_size(_: &Cores, level: u8) -> Option<usize> {
    let cache = raw_cpuid::CpuId::new().get_cache_parameters()?.find(|cache| {
        cache.level() == level && cache.cache_type() != raw_cpuid::CacheType::Instruction
    })?;
    let lines = cache.sets() * cache.associativity() * cache.physical_line_partitions();
    Some(lines * cache.coherency_line_size())
}

/// Only the operating system may read an Arm processor's cache registers.
#[cfg(not(target_arch = "x86_64"))]
use listed::least_size as cache_size;

#[cfg(any(test, not(target_arch = "x86_64")))]
mod listed {
    use std::path::Path;

    use tenon_plugin::Cores;

    /// Any thread may take any task, so a task must fit the smallest cache.
    pub fn least_size(cores: &Cores, level: u8) -> Option<usize> {
        cores.folders().iter().filter_map(|core| size(core, level)).min()
    }

    /// A core's share of a data cache, from the files in which Linux describes each cache.
    fn size(core: &Path, level: u8) -> Option<usize> {
        let read = |index: usize, file: &str| {
            std::fs::read_to_string(core.join(format!("cache/index{index}/{file}"))).ok()
        };
        let says = |index, file, text: &str| read(index, file).is_some_and(|it| it.trim() == text);
        let index = (0..8).find(|&index| {
            says(index, "level", &level.to_string()) && !says(index, "type", "Instruction")
        })?;
        let kibibytes: usize = read(index, "size")?.trim().strip_suffix('K')?.parse().ok()?;
        let mask = read(index, "shared_cpu_map").unwrap_or_default();
        let digits = mask.chars().filter_map(|digit| digit.to_digit(16));
        let cores: u32 = digits.map(u32::count_ones).sum();
        Some(kibibytes.checked_mul(1024)? / cores.max(1) as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tenon_plugin::Cores;

    use super::listed::least_size;

    #[test]
    fn tasks_fit_a_share_of_the_smallest_caches_in_use() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        };
        write("proc/thread-self/status", "Cpus_allowed_list:\t0-5");
        write("sys/devices/system/cpu/online", "0-5");
        // Four little cores share an L2 cache, and two big ones have their own.
        let little = ["380", "32K", "512K", "00000000,0000000f"];
        let big = ["1024", "64K", "512K", "10"];
        for number in 0..6 {
            let [capacity, l1, l2, sharers] = if number < 4 { little } else { big };
            let core = format!("sys/devices/system/cpu/cpu{number}");
            write(&format!("{core}/cpu_capacity"), capacity);
            let caches = [
                ["1", "Instruction", "16K", "01"],
                ["1", "Data", l1, "01"],
                ["2", "Unified", l2, sharers],
                ["3", "Unified", "", "3f"],
            ];
            for (index, texts) in caches.iter().enumerate() {
                for (file, text) in ["level", "type", "size", "shared_cpu_map"].iter().zip(texts) {
                    write(&format!("{core}/cache/index{index}/{file}"), text);
                }
            }
        }
        let sizes = |threads| {
            let cores = Cores::described_in(root.path()).fastest(threads);
            [1, 2, 3, 4].map(|level| least_size(&cores, level))
        };
        assert_eq!(sizes(2), [Some(64 << 10), Some(512 << 10), None, None]);
        assert_eq!(sizes(3), [Some(32 << 10), Some(128 << 10), None, None]);
    }
}
