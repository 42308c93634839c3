//! The process's memory caps: `RLIMIT_AS`, `RLIMIT_DATA` and cgroup limits.
//!
//! A failed allocation aborts the process, and exceeding a cgroup limit kills it. A pool's size
//! limits are not sufficient, since the host, other pools, thread stacks and malloc arenas
//! share the cap. So buffers that can grow large also check the measured usage.
//!
//! Everything is read from Linux's `/proc` and `/sys`; other systems appear to have no cap.

use std::{
    fs,
    hint::black_box,
    path::Path,
    sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A buffer or queue may always have this size, so that a host close to its cap makes progress.
const UNCHECKED_BYTES: usize = 256 << 10;
/// The address space that glibc takes at once when a thread's malloc arena grows.
const ARENA_BYTES: usize = 64 << 20;
const MAX_CREDIT_BYTES: usize = 16 << 20;
/// How long a measurement without any headroom stays valid.
const EXHAUSTED_DURATION: Duration = Duration::from_millis(2);

static IS_CAPPED: AtomicBool = AtomicBool::new(false);
/// The bytes that may be granted before the next measurement.
static CREDIT_BYTES: AtomicIsize = AtomicIsize::new(0);
static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Never waited for, since its holder may not exist after `fork`.
static EXHAUSTED_AT: Mutex<Option<Instant>> = Mutex::new(None);

#[derive(Debug, PartialEq)]
struct MemoryCap {
    limit: usize,
    available: usize,
}

/// The number after `key` on the line of `text` that starts with it.
fn parse_field(text: &str, key: &str) -> Option<usize> {
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split_whitespace().next()?.parse().ok()
}

fn read_caps(root: &Path) -> Vec<MemoryCap> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut caps = Vec::new();
    let limits = read("proc/self/limits".as_ref());
    for (limit_key, usage_key, arena_bytes) in [
        ("Max address space", "VmSize:", ARENA_BYTES),
        ("Max data size", "VmData:", 0),
    ] {
        if let Some(limit) = parse_field(&limits, limit_key) {
            let used_kib = parse_field(&read("proc/self/status".as_ref()), usage_key);
            let available = limit.saturating_sub(used_kib.unwrap_or(0) << 10);
            // If one more arena fits, a thread may take it at any time.
            let available = available.checked_sub(arena_bytes).unwrap_or(available);
            caps.push(MemoryCap { limit, available });
        }
    }
    for line in read("proc/self/cgroup".as_ref()).lines() {
        // Only anonymous memory counts as used, since the kernel can reclaim the page cache.
        let (mount, group, limit_file, usage_key) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => ("sys/fs/cgroup", group, "memory.max", "anon "),
            [_, "memory", group] => (
                "sys/fs/cgroup/memory",
                group,
                "memory.limit_in_bytes",
                "total_rss ",
            ),
            _ => continue,
        };
        // The limits of all ancestors apply. A container may see only its own group, at the mount.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let directory = Path::new(mount).join(group);
            // For no limit, version 2 has "max" and version 1 has nearly 2^63.
            let limit = parse_field(&read(&directory.join(limit_file)), "");
            if let Some(limit) = limit.filter(|limit| (*limit as u64) < 1 << 62) {
                let used = parse_field(&read(&directory.join("memory.stat")), usage_key);
                let available = limit.saturating_sub(used.unwrap_or(0));
                caps.push(MemoryCap { limit, available });
            }
        }
    }
    caps
}

/// Returns the lowest cap in bytes, and enables [`can_grow`] if there is one.
pub fn detect_memory_cap() -> Option<usize> {
    let lowest = read_caps("/".as_ref()).iter().map(|cap| cap.limit).min();
    IS_CAPPED.store(lowest.is_some(), Relaxed);
    lowest
}

/// Whether a buffer or queue of `size` bytes may take `additional` more.
#[inline]
pub fn can_grow(size: usize, additional: usize) -> bool {
    if size + additional <= UNCHECKED_BYTES || !IS_CAPPED.load(Relaxed) {
        return true;
    }
    // A thread that has no arena takes a whole page for each allocation.
    let cost = additional.max(4096) as isize;
    CREDIT_BYTES.fetch_sub(cost, Relaxed) >= cost || measure_headroom(additional)
}

/// Returns whether `additional` bytes fit, and renews the credit.
#[cold]
fn measure_headroom(additional: usize) -> bool {
    let exhausted_at = EXHAUSTED_AT.try_lock().and_then(|time| *time);
    if exhausted_at.is_some_and(|time| time.elapsed() < EXHAUSTED_DURATION) {
        return false;
    }
    // The margin is for the host, for reconnecting, and for allocations that cannot fail.
    let subtract_margin =
        |cap: &MemoryCap| cap.available.saturating_sub((cap.limit / 8).min(64 << 20));
    let headroom = read_caps("/".as_ref()).iter().map(subtract_margin).min();
    let headroom = headroom
        .unwrap_or(usize::MAX)
        .saturating_sub(RESERVED_BYTES.load(Relaxed));
    // A quarter, to allow for malloc's overhead and for the host's own growth.
    let credit = (headroom.saturating_sub(additional) / 4).min(MAX_CREDIT_BYTES);
    CREDIT_BYTES.store(credit as isize, Relaxed);
    if headroom == 0
        && let Some(mut time) = EXHAUSTED_AT.try_lock()
    {
        *time = Some(Instant::now());
    }
    headroom > additional
}

/// Whether this thread can allocate buffers of all `sizes` now.
pub fn can_allocate<const N: usize>(sizes: [usize; N]) -> bool {
    let mut buffers = sizes.map(|size| (Vec::<u8>::new(), size));
    !IS_CAPPED.load(Relaxed)
        || black_box(&mut buffers)
            .iter_mut()
            .all(|(buffer, size)| buffer.try_reserve(*size).is_ok())
}

/// Memory that will be allocated later, and that [`can_grow`] counts as used until this is dropped.
#[derive(Default)]
pub struct Reservation(usize);

impl Reservation {
    #[inline]
    pub fn new(bytes: usize) -> Self {
        if !IS_CAPPED.load(Relaxed) {
            return Self(0);
        }
        RESERVED_BYTES.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            RESERVED_BYTES.fetch_sub(self.0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit and the available bytes of each cap in a file system that contains `files`.
    fn read_caps_from(files: &[(&str, &str)]) -> Vec<(usize, usize)> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        read_caps(root.path())
            .iter()
            .map(|cap| (cap.limit, cap.available))
            .collect()
    }

    #[test]
    fn reads_soft_resource_limits() {
        let limits = "Max data size   unlimited  unlimited  bytes\n\
                      Max address space   209715200  unlimited  bytes\n";
        let caps = read_caps_from(&[
            ("proc/self/limits", limits),
            ("proc/self/status", "VmSize:\t   10240 kB\n"),
        ]);
        assert_eq!(caps, [(200 << 20, (190 << 20) - ARENA_BYTES)]);
        assert_eq!(read_caps_from(&[]), []);
    }

    #[test]
    fn reads_the_limit_of_a_cgroup_v2_ancestor() {
        let caps = read_caps_from(&[
            ("proc/self/cgroup", "0::/games/world\n"),
            ("sys/fs/cgroup/games/world/memory.max", "max\n"),
            ("sys/fs/cgroup/games/memory.max", "1000\n"),
            (
                "sys/fs/cgroup/games/memory.stat",
                "anon_thp 7\nanon 300\nfile 600\n",
            ),
        ]);
        assert_eq!(caps, [(1000, 700)]);
    }

    #[test]
    fn reads_the_cgroup_v1_limit_of_a_container() {
        for (limit, expected) in [
            ("1000\n", &[(1000, 700)][..]),
            ("9223372036854771712\n", &[]),
        ] {
            let caps = read_caps_from(&[
                ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
                (
                    "sys/fs/cgroup/memory/memory.stat",
                    "total_cache 600\ntotal_rss 300\n",
                ),
            ]);
            assert_eq!(caps, expected);
        }
    }
}
