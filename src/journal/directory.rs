//! The journals in a directory, and their locks. Each journal is a subdirectory.

use std::{
    fs::{self, File},
    io::{
        self,
        ErrorKind::{AlreadyExists, NotFound, WouldBlock},
    },
    path::{Path, PathBuf},
};

use super::get_unix_time;
use crate::{
    config::{Charset, Config},
    os::file::{
        FileLock, check_directory_access, create_private_directory, create_private_file,
        is_owned_by_user,
    },
};

/// Locked by the pool that appends jobs, from before the first segment exists.
const OWNER_LOCK: &str = "owner.lock";
/// Locked by the pool that replays the journal, so that other pools can wait for it.
const RECOVERY_LOCK: &str = "recovery.lock";
/// If present, the journal is not replayed. It contains the reason.
const SET_ASIDE: &str = "set-aside";
/// For a full disk: it holds the space for a recovery's first segment, and can become [`SET_ASIDE`].
const SET_ASIDE_RESERVE: &str = "reserve";
const MAX_CREATE_ATTEMPTS: usize = 100;
const REPLAYED: &str = "replayed";
const CHARSET_PREFIX: &str = "?charset=";
/// The extension of a journal that is being deleted, or a file in it if it cannot be renamed.
const REMOVED: &str = "removed";

/// Equal for pools that may execute each other's jobs. The password can change between them.
pub fn get_identity(config: &Config) -> u64 {
    let mut endpoints: Vec<_> = config.endpoints.iter().map(ToString::to_string).collect();
    endpoints.sort();
    let (marker_schema, marker_table) = &config.marker_table;
    let fields = [
        &endpoints.join(","),
        config.database.as_deref().unwrap_or_default(),
        &config.user,
        marker_schema.as_deref().unwrap_or_default(),
        marker_table,
        &config.init_sql.join("\0"),
    ];
    let text = fields.join("\0") + &format_charset_suffix(config);
    // `found_rows` changes ROW_COUNT() and whether a job meets its expected row count.
    twox_hash::XxHash64::oneshot(config.found_rows.into(), text.as_bytes())
}

pub fn describe_target(config: &Config) -> String {
    let endpoints: Vec<_> = config.endpoints.iter().map(ToString::to_string).collect();
    format!(
        "{}/{}{}",
        endpoints.join(","),
        config.database.as_deref().unwrap_or_default(),
        format_charset_suffix(config)
    )
}

/// Empty for the default character set.
fn format_charset_suffix(config: &Config) -> String {
    let name = config.charset.get_custom_name();
    name.map_or_default(|name| format!("{CHARSET_PREFIX}{name}"))
}

/// The character set of a journal's text, from the result of [`describe_target`].
pub fn parse_target_charset(target: &str) -> Charset {
    let suffix = target.rsplit_once(CHARSET_PREFIX);
    suffix
        .and_then(|(_, name)| Charset::parse(name).ok())
        .unwrap_or_default()
}

/// Fails unless journals can be created in `directory`. Does not create it.
pub fn check_directory(directory: &Path) -> io::Result<()> {
    let existing = directory
        .ancestors()
        .find(|path| path.symlink_metadata().is_ok());
    check_directory_access(existing.unwrap_or(directory))
}

/// The user's journals in `directory`, oldest first. Completes removals that a crash interrupted.
pub fn list_journals(directory: &Path) -> io::Result<Vec<JournalPath>> {
    let mut journals = Vec::new();
    match directory.read_dir() {
        Err(error) if error.kind() == NotFound => {}
        entries => {
            for entry in entries? {
                let path = entry?.path();
                match JournalPath::parse(path.with_extension(""))
                    .filter(|_| is_owned_by_user(&path))
                {
                    Some(journal) if journal.path == path && journal.is_removed() => {
                        drop(journal.remove(None))
                    }
                    Some(journal) if journal.path == path => journals.push(journal),
                    Some(_) if path.extension() == Some(REMOVED.as_ref()) => {
                        drop(fs::remove_dir_all(path))
                    }
                    _ => {}
                }
            }
        }
    }
    journals.sort_by_key(|journal| journal.generation);
    Ok(journals)
}

#[derive(Clone, Debug)]
pub struct JournalPath {
    pub path: PathBuf,
    pub identity: u64,
    generation: u64,
}

impl JournalPath {
    pub fn parse(path: PathBuf) -> Option<Self> {
        let (identity, generation) = path.file_name()?.to_str()?.split_once('-')?;
        let parse = |text: &str| {
            u64::from_str_radix(text, 16)
                .ok()
                .filter(|_| text.len() == 16)
        };
        Some(Self {
            identity: parse(identity)?,
            generation: parse(generation)?,
            path,
        })
    }

    /// Creates a journal that sorts after all others, even if the clock was set back.
    pub(super) fn create(directory: &Path, identity: u64) -> io::Result<(Self, FileLock)> {
        create_private_directory(directory)?;
        let mut generation = (list_journals(directory)?.last())
            .map_or(0, |last| last.generation)
            .max(get_unix_time().as_micros() as u64);
        for _ in 0..MAX_CREATE_ATTEMPTS {
            generation = generation.wrapping_add(1);
            let path = directory.join(format!("{identity:016x}-{generation:016x}"));
            create_private_directory(&path)?;
            let journal = Self {
                path,
                identity,
                generation,
            };
            match journal.create_lock_files() {
                // Another pool has taken the name, or is in `remove_if_incomplete`.
                Err(error) if matches!(error.kind(), AlreadyExists | NotFound | WouldBlock) => {}
                Err(error) => {
                    let _ = journal.remove(None);
                    return Err(error);
                }
                Ok(lock) => return Ok((journal, lock)),
            }
        }
        Err(WouldBlock.into())
    }

    /// Removes what a pool left that died while it created the journal.
    pub fn remove_if_incomplete(&self) {
        let is_incomplete = || !self.path.join(RECOVERY_LOCK).exists();
        if is_incomplete()
            && fs::remove_dir(&self.path).is_err()
            && let Ok(file) = File::open(self.path.join(OWNER_LOCK))
            && let Ok(Some(lock)) = FileLock::try_acquire(file, true)
            && is_incomplete()
            && self.list_segments().is_ok_and(|indexes| indexes.is_empty())
        {
            let _ = self.remove(Some(lock));
        }
    }

    fn create_lock_files(&self) -> io::Result<FileLock> {
        let file = create_private_file(&self.path.join(OWNER_LOCK))?;
        let lock = FileLock::try_acquire(file, false)?.ok_or(WouldBlock)?;
        create_private_file(&self.path.join(SET_ASIDE_RESERVE))?;
        // Last: other pools test the owner's lock only once this exists.
        create_private_file(&self.path.join(RECOVERY_LOCK))?;
        Ok(lock)
    }

    /// Whether the pool that created the journal has closed or died.
    pub fn is_orphan(&self) -> bool {
        self.path.join(RECOVERY_LOCK).exists()
            && File::open(self.path.join(OWNER_LOCK))
                .and_then(|file| FileLock::try_acquire(file, true))
                .is_ok_and(|lock| lock.is_some())
    }

    /// Returns `None` while another pool replays the journal, and `NotFound` once that has removed it.
    pub fn try_lock_for_recovery(&self) -> io::Result<Option<FileLock>> {
        let path = self.path.join(RECOVERY_LOCK);
        let lock = FileLock::try_acquire(File::options().write(true).open(&path)?, false)?;
        if self.is_removed() {
            return Err(NotFound.into());
        }
        path.metadata().map(|_| lock)
    }

    pub(super) fn get_segment_path(&self, index: u64) -> PathBuf {
        self.path.join(format!("{index:010}.segment"))
    }

    pub(super) fn list_segments(&self) -> io::Result<Vec<u64>> {
        let mut indexes = Vec::new();
        for entry in self.path.read_dir()? {
            let name = entry?.file_name();
            let index = name
                .to_str()
                .and_then(|name| name.strip_suffix(".segment")?.parse::<u32>().ok());
            indexes.extend(index.map(u64::from));
        }
        indexes.sort();
        Ok(indexes)
    }

    pub fn get_set_aside_reason(&self) -> Option<String> {
        let reason = fs::read(self.path.join(SET_ASIDE)).ok()?;
        Some(match reason.is_empty() {
            true => "a record could not be written to it".to_owned(),
            false => String::from_utf8_lossy(&reason).into_owned(),
        })
    }

    /// Whether its pool went on without a record that it could not write.
    pub fn has_unwritten_records(&self) -> bool {
        fs::metadata(self.path.join(SET_ASIDE)).is_ok_and(|file| file.len() == 0)
    }

    /// Makes the reserve occupy `size` bytes of the disk.
    pub(super) fn resize_reserve(&self, size: usize) {
        let mut options = File::options();
        if let Ok(mut file) = options
            .write(true)
            .truncate(true)
            .open(self.path.join(SET_ASIDE_RESERVE))
        {
            // Random, since a file system may compress it.
            let mut bytes = vec![0; size];
            fastrand::fill(&mut bytes);
            let _ = io::Write::write_all(&mut file, &bytes);
        }
    }

    pub fn set_aside(&self, reason: &str) -> io::Result<()> {
        self.resize_reserve(0);
        let path = self.path.join(SET_ASIDE);
        if !path.exists() && fs::rename(self.path.join(SET_ASIDE_RESERVE), &path).is_err() {
            create_private_file(&path)?;
        }
        let _ = fs::write(path, reason);
        Ok(())
    }

    pub fn clear_set_aside(&self) -> io::Result<()> {
        fs::rename(self.path.join(SET_ASIDE), self.path.join(SET_ASIDE_RESERVE))
    }

    /// Tells waiting pools that the journal only has failures left to report.
    pub fn mark_replayed(&self) {
        let _ = create_private_file(&self.path.join(REPLAYED));
    }

    pub fn is_replayed(&self) -> bool {
        self.path.join(REPLAYED).exists()
    }

    fn is_removed(&self) -> bool {
        self.path.join(REMOVED).exists()
    }

    pub fn remove(&self, lock: Option<FileLock>) -> io::Result<()> {
        // Renamed first, so that a crash cannot leave a part of it.
        let removed = self.path.with_extension(REMOVED);
        match fs::rename(&self.path, &removed) {
            Ok(()) => {
                drop(lock);
                // Another pool may be removing it too.
                let _ = fs::remove_dir_all(removed);
                Ok(())
            }
            // Windows renames no directory that contains an open file, such as the lock.
            Err(_) => {
                let _ = create_private_file(&self.path.join(REMOVED));
                for index in self.list_segments()? {
                    fs::remove_file(self.get_segment_path(index))?;
                }
                drop(lock);
                fs::remove_dir_all(&self.path)
            }
        }
    }
}
