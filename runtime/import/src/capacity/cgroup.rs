//! The memory limit of a container or a service, from control groups of version 1 or 2.

use std::fs::read_to_string;
use std::path::Path;

pub(super) fn memory_limit() -> Option<u64> {
    let [groups, mounts] = ["/proc/self/cgroup", "/proc/self/mountinfo"].map(std::fs::read);
    least_limit(&String::from_utf8_lossy(&groups.ok()?), &String::from_utf8_lossy(&mounts.ok()?))
}

/// The lowest limit of the process's control group and its ancestors, which all apply.
fn least_limit(groups: &str, mounts: &str) -> Option<u64> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let limit_under = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (mut place, mut kind) = (place.split(' ').skip(3), kind.split(' '));
        let (root, mount_point) = (place.next()?, Path::new(place.next()?));
        let (is_version_2, file) = match (kind.next()?, kind.nth(1)?) {
            ("cgroup2", _) => (true, "memory.max"),
            ("cgroup", options) if has_memory(options) => (false, "memory.limit_in_bytes"),
            _ => return None,
        };
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let suits = if is_version_2 { controllers.is_empty() } else { has_memory(controllers) };
            suits.then_some(Path::new(path))
        })?;
        // No limit reads as `max`, or as a number far above any memory.
        let limit = |group: &Path| {
            read_to_string(mount_point.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        };
        own.strip_prefix(root).ok()?.ancestors().filter_map(limit).min()
    };
    mounts.lines().filter_map(limit_under).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_to_the_root_holds() {
        let folder = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("two/slice/memory.max", "3000\n"),
            ("two/slice/service/memory.max", "max\n"),
            ("two/slice/small/memory.max", "1000\n"),
            ("two/free/memory.max", "max\n"),
            ("one/memory.limit_in_bytes", "2000\n"),
            ("one/job/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            let path = folder.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let mounts = format!(
            "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
             30 21 0:26 / {0}/two rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n\
             31 21 0:27 /docker/abc {0}/one ro - cgroup cgroup rw,memory\n",
            folder.path().display()
        );
        for (groups, expected) in [
            ("0::/slice/service", Some(3000)),
            ("0::/slice/small", Some(1000)),
            ("0::/free", None),
            ("5:cpu,cpuacct:/slice\n4:memory:/docker/abc\n0::/", Some(2000)),
            ("4:memory:/docker/abc/job\n0::/free", Some(2000)),
            ("4:memory:/elsewhere", None),
        ] {
            assert_eq!(least_limit(groups, &mounts), expected, "{groups}");
        }
    }
}
