//! The container's memory, as the kernel counts it against the limit.

use std::path::Path;

use super::tuning::MIB;

/// Where a version of the kernel's control groups shows it.
pub struct Cgroup {
    directory: &'static str,
    limit_file: &'static str,
    /// The parts of `memory.stat` that the kernel can't take back.
    pinned: &'static [&'static str],
}

static VERSIONS: [Cgroup; 2] = [
    Cgroup { directory: "/sys/fs/cgroup", limit_file: "memory.max", pinned: &["anon", "shmem", "pagetables"] },
    Cgroup { directory: "/sys/fs/cgroup/memory", limit_file: "memory.limit_in_bytes", pinned: &["rss", "shmem"] },
];

impl Cgroup {
    /// Ours, if `bytes` is its limit. A server may also be tuned for a request, which it is free to exceed.
    pub fn limited_to(bytes: u64) -> Option<&'static Self> {
        let limit = |cgroup: &Self| cgroup.read(cgroup.limit_file).trim().parse::<u64>().ok();
        VERSIONS.iter().find(|cgroup| limit(cgroup).is_some_and(|limit| limit.abs_diff(bytes) < MIB))
    }

    pub fn used(&self) -> u64 {
        let statistics = self.read("memory.stat");
        let parts = statistics.lines().filter_map(|line| line.split_once(' '));
        parts.filter(|(name, _)| self.pinned.contains(name)).filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(Path::new(self.directory).join(file)).unwrap_or_default()
    }
}
