//! Private files, file locks that a forked child does not keep, and preallocated files.

#![allow(unsafe_code)]

use std::{
    fs::{File, OpenOptions, TryLockError},
    io::{self, Read},
    path::Path,
    sync::LazyLock,
};

use memmap2::MmapMut;

/// Creates `path` and its missing parents, accessible only to the user.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    cfg_select! {
        unix => {
            let mut builder = std::fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(path)
        }
        windows => {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            match super::windows_security::create_private_directory(path) {
                Err(_) if path.is_dir() => Ok(()),
                result => result,
            }
        }
    }
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create_new(true).open(path)
}

/// Whether the effective user owns `path`. Another user's files must not be executed as SQL.
pub fn is_owned_by_user(path: &Path) -> bool {
    cfg_select! {
        unix => {
            let get_owner = std::os::unix::fs::MetadataExt::uid;
            (path.symlink_metadata()).is_ok_and(|metadata| get_owner(&metadata) == unsafe { libc::geteuid() })
        }
        windows => { super::windows_security::is_owned_by_user(path) }
    }
}

/// Fails unless the user can create files in the directory `path`. Creates none.
pub fn check_directory_access(path: &Path) -> io::Result<()> {
    path.read_dir()?;
    #[cfg(windows)]
    {
        use std::os::windows::fs::OpenOptionsExt;
        use windows_sys::Win32::Storage::FileSystem::{
            FILE_ADD_SUBDIRECTORY, FILE_FLAG_BACKUP_SEMANTICS,
        };
        OpenOptions::new()
            .access_mode(FILE_ADD_SUBDIRECTORY)
            .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
            .open(path)?;
    }
    #[cfg(unix)]
    {
        let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
        let mode = libc::W_OK | libc::X_OK;
        if unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), mode, libc::AT_EACCESS) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Makes the creation and removal of the directory's entries durable.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(path)?.sync_all()?;
    }
    Ok(())
}

/// Identifies the running kernel, and so its page cache. 0 if the system has no such id.
pub fn get_boot_id() -> u64 {
    static BOOT_ID: LazyLock<u64> = LazyLock::new(|| {
        std::fs::read("/proc/sys/kernel/random/boot_id")
            .map_or(0, |id| twox_hash::XxHash64::oneshot(0, &id))
    });
    *BOOT_ID
}

/// A lock on a file, which ends when it is dropped or its process dies.
pub struct FileLock(File);

impl FileLock {
    /// Returns `None` if a conflicting lock is held, also by this process.
    pub fn try_acquire(file: File, is_shared: bool) -> io::Result<Option<Self>> {
        #[cfg(unix)]
        fork::register_file(&file);
        let lock = Self(file);
        let result = if is_shared {
            lock.0.try_lock_shared()
        } else {
            lock.0.try_lock()
        };
        match result {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A child that is being spawned shares the lock until it calls exec.
        let _ = self.0.unlock();
        #[cfg(unix)]
        fork::unregister_file(&self.0);
    }
}

/// A forked child shares its parent's locks, and would keep them after the parent's death.
#[cfg(unix)]
mod fork {
    use std::{
        fs::File,
        os::fd::AsRawFd,
        sync::{
            Once,
            atomic::{AtomicI32, Ordering::SeqCst},
        },
    };

    /// Lock-free, since the child handler cannot take a lock. -1 is a free slot.
    static DESCRIPTORS: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; _];

    extern "C" fn close_descriptors() {
        for slot in DESCRIPTORS.iter().filter(|slot| slot.load(SeqCst) >= 0) {
            unsafe { libc::close(slot.swap(-1, SeqCst)) };
        }
    }

    fn replace_descriptor(current: i32, new: i32) {
        let _ = (DESCRIPTORS.iter())
            .any(|slot| slot.compare_exchange(current, new, SeqCst, SeqCst).is_ok());
    }

    pub fn register_file(file: &File) {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| unsafe {
            libc::pthread_atfork(None, None, Some(close_descriptors));
        });
        replace_descriptor(-1, file.as_raw_fd());
    }

    pub fn unregister_file(file: &File) {
        replace_descriptor(file.as_raw_fd(), -1);
    }
}

/// A zero-filled file of a fixed size. What is written to it survives the death of the process.
pub enum PreallocatedFile {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Mapped(MmapMut),
    /// A store to a mapping raises SIGBUS if the file system needs a block and has none, as a
    /// copy-on-write or network file system may at any time.
    Unmapped(File),
}

impl PreallocatedFile {
    /// `file` must be empty.
    pub fn allocate(file: &File, size: usize) -> io::Result<Self> {
        #[cfg(unix)]
        check_file_size_limit(size)?;
        #[cfg(target_os = "linux")]
        if overwrites_in_place(file) {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
            match unsafe { libc::posix_fallocate(descriptor, 0, size as libc::off_t) } {
                0 => {}
                errno => return Err(io::Error::from_raw_os_error(errno)),
            }
            // The file is private to its creator, so nothing truncates it.
            let mapping = unsafe { MmapMut::map_mut(file) }?;
            let _ = mapping.advise(memmap2::Advice::DontFork);
            let _ = mapping.advise(memmap2::Advice::PopulateWrite);
            return Ok(Self::Mapped(mapping));
        }
        Self::allocate_unmapped(file, size)
    }

    fn allocate_unmapped(file: &File, size: usize) -> io::Result<Self> {
        let mut file = file.try_clone()?;
        io::copy(&mut io::repeat(0).take(size as u64), &mut file)?;
        Ok(Self::Unmapped(file))
    }

    #[inline]
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Mapped(mapping) => mapping[offset..][..bytes.len()].copy_from_slice(bytes),
            #[cfg(unix)]
            Self::Unmapped(file) => {
                std::os::unix::fs::FileExt::write_all_at(file, bytes, offset as u64)?
            }
            #[cfg(not(unix))]
            Self::Unmapped(file) => {
                use io::{Seek, SeekFrom, Write};
                file.seek(SeekFrom::Start(offset as u64))?;
                file.write_all(bytes)?;
            }
        }
        Ok(())
    }
}

/// Exceeding `RLIMIT_FSIZE` raises SIGXFSZ, which would end the host.
#[cfg(unix)]
fn check_file_size_limit(size: usize) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if size as libc::rlim_t > limit.rlim_cur {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn overwrites_in_place(file: &File) -> bool {
    let mut status = std::mem::MaybeUninit::<libc::statfs>::zeroed();
    let kind = unsafe {
        libc::fstatfs(std::os::fd::AsRawFd::as_raw_fd(file), status.as_mut_ptr());
        status.assume_init().f_type
    };
    [
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
    ]
    .contains(&(kind as _))
}

/// Whether the process is out of memory or file descriptors, which may pass.
pub fn is_resource_shortage(error: &io::Error) -> bool {
    #[cfg(unix)]
    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
        return true;
    }
    error.kind() == io::ErrorKind::OutOfMemory
}

#[cfg(test)]
mod tests {
    use std::{
        sync::mpsc,
        thread,
        time::{Duration, Instant},
    };

    use super::*;

    const SEGMENT_BYTES: usize = 4 << 20;
    const RECORD: [u8; 128] = [1; _];

    /// Appends to 32 segments, while another thread flushes each full one.
    fn measure_appends(is_mapped: bool) -> Vec<Duration> {
        let directory = tempfile::tempdir().unwrap();
        let (sender, receiver) = mpsc::channel::<File>();
        let flusher = thread::spawn(|| receiver.into_iter().try_for_each(|file| file.sync_data()));
        let mut durations = Vec::new();
        for index in 0..32 {
            let file = create_private_file(&directory.path().join(index.to_string())).unwrap();
            let mut storage = if is_mapped {
                PreallocatedFile::allocate(&file, SEGMENT_BYTES)
            } else {
                PreallocatedFile::allocate_unmapped(&file, SEGMENT_BYTES)
            }
            .unwrap();
            assert_eq!(matches!(storage, PreallocatedFile::Mapped(_)), is_mapped);
            for offset in (0..SEGMENT_BYTES).step_by(RECORD.len()) {
                let start_time = Instant::now();
                storage.write_at(offset, &RECORD).unwrap();
                durations.push(start_time.elapsed());
            }
            sender.send(file).unwrap();
        }
        drop(sender);
        flusher.join().unwrap().unwrap();
        durations
    }

    #[test]
    #[ignore = "a measurement for docs/journal.md"]
    fn compare_mapped_and_plain_writes() {
        for is_mapped in [true, false] {
            let mut durations = measure_appends(is_mapped);
            durations.sort();
            let [p50, p99, p999] =
                [500, 990, 999].map(|rank| durations[durations.len() * rank / 1000]);
            println!("mapped: {is_mapped}, p50 {p50:?}, p99 {p99:?}, p99.9 {p999:?}");
        }
    }
}
