//! The sizes of the processor's caches.

/// The sizes of one core's data caches, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
}

impl Caches {
    /// A size that the processor does not state gets a modest default. An odd size is clamped.
    pub fn detect() -> Self {
        Self {
            l1: cache_size(1).map_or(32 << 10, |size| size.clamp(16 << 10, 128 << 10)),
            l2: cache_size(2).map_or(256 << 10, |size| size.clamp(128 << 10, 2 << 20)),
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn cache_size(level: u8) -> Option<usize> {
    let cache = raw_cpuid::CpuId::new().get_cache_parameters()?.find(|cache| {
        cache.level() == level && cache.cache_type() != raw_cpuid::CacheType::Instruction
    })?;
    let lines = cache.sets() * cache.associativity() * cache.physical_line_partitions();
    Some(lines * cache.coherency_line_size())
}

/// Only the operating system may read an Arm processor's cache registers. Where cores differ, the
/// first is usually a small core, so what fits its caches fits all.
#[cfg(not(target_arch = "x86_64"))]
fn cache_size(level: u8) -> Option<usize> {
    listed_size(level, |index, file| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}");
        std::fs::read_to_string(path).ok()
    })
}

/// A core's share of a data cache, from the files in which Linux describes each cache.
#[cfg(any(test, not(target_arch = "x86_64")))]
fn listed_size(level: u8, read: impl Fn(usize, &str) -> Option<String>) -> Option<usize> {
    let says = |index, file, text: &str| read(index, file).is_some_and(|it| it.trim() == text);
    let index = (0..8).find(|&index| {
        says(index, "level", &level.to_string()) && !says(index, "type", "Instruction")
    })?;
    let kibibytes: usize = read(index, "size")?.trim().strip_suffix('K')?.parse().ok()?;
    let mask = read(index, "shared_cpu_map").unwrap_or_default();
    let cores: u32 = mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
    Some(kibibytes.checked_mul(1024)? / cores.max(1) as usize)
}

#[cfg(test)]
mod tests {
    use super::listed_size;

    #[test]
    fn a_core_gets_its_share_of_each_data_cache() {
        let caches = [
            ["1", "Instruction", "48K", "01"],
            ["1", "Data", "32K", "01"],
            ["2", "Unified", "1024K", "00000000,0000000f"],
            ["3", "Unified", "", "ff"],
        ];
        let read = |index: usize, file: &str| {
            let files = ["level", "type", "size", "shared_cpu_map"];
            let text = caches.get(index)?[files.iter().position(|&name| name == file)?];
            (!text.is_empty()).then(|| format!("{text}\n"))
        };
        let sizes = [1, 2, 3, 4].map(|level| listed_size(level, read));
        assert_eq!(sizes, [Some(32 << 10), Some(256 << 10), None, None]);
    }
}
