//! A segment: one preallocated file of checksummed records.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::os::file::{PreallocatedFile, create_private_file};

const MAGIC: &[u8; 12] = b"asyncpool-j\n";
const FORMAT_VERSION: u32 = 1;
/// The magic bytes, the version, the salt and their checksum.
pub const FILE_HEADER_BYTES: usize = 24;
/// The body's length, the record's number, the body's checksum and the checksum of those three.
pub const RECORD_HEADER_BYTES: usize = 16;

/// The salt and the offset keep a parameter value from being read as a record after damage.
fn get_header_checksum(fields: &[u8], salt: u32, offset: usize) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt ^ offset as u32);
    hasher.update(fields);
    hasher.finalize()
}

fn read_u32(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

pub struct SegmentWriter {
    pub path: PathBuf,
    pub file: Arc<File>,
    storage: PreallocatedFile,
    salt: u32,
    pub size: usize,
    pub offset: usize,
}

impl SegmentWriter {
    pub fn create(path: PathBuf, size: usize) -> io::Result<Self> {
        let salt = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?;
        let mut header = [
            &MAGIC[..],
            &FORMAT_VERSION.to_le_bytes(),
            &salt.to_le_bytes(),
        ]
        .concat();
        header.extend(crc32fast::hash(&header).to_le_bytes());
        let file = create_private_file(&path)?;
        let storage = PreallocatedFile::allocate(&file, size)
            .and_then(|mut storage| storage.write_at(0, &header).map(|()| storage))
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(Self {
            path,
            file: file.into(),
            storage,
            salt,
            size,
            offset: FILE_HEADER_BYTES,
        })
    }

    pub fn get_free_bytes(&self) -> usize {
        self.size - self.offset
    }

    /// `record` is the body after [`RECORD_HEADER_BYTES`] bytes, which this fills in.
    pub fn append_record(&mut self, number: u32, record: &mut [u8]) -> io::Result<()> {
        let (header, body) = record.split_at_mut(RECORD_HEADER_BYTES);
        let length = u32::try_from(body.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let fields = [length, number, crc32fast::hash(body)].map(u32::to_le_bytes);
        let checksum = get_header_checksum(fields.as_flattened(), self.salt, self.offset);
        header[..12].copy_from_slice(fields.as_flattened());
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        self.storage.write_at(self.offset, record)?;
        self.offset += record.len();
        Ok(())
    }
}

/// Returns the valid records of a segment, and skips everything between them.
#[derive(Default)]
pub struct SegmentReader {
    bytes: Vec<u8>,
    salt: u32,
    offset: usize,
    pub has_damaged_header: bool,
}

impl SegmentReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(fs::read(path)?)
    }

    pub fn new(bytes: Vec<u8>) -> io::Result<Self> {
        let is_valid = |header: &&[u8]| {
            header.starts_with(MAGIC) && crc32fast::hash(&header[..20]) == read_u32(header, 5)
        };
        let Some(header) = bytes.get(..FILE_HEADER_BYTES).filter(is_valid) else {
            // A crash may leave a new file without a header, and without records.
            let has_damaged_header = bytes.iter().skip(FILE_HEADER_BYTES).any(|byte| *byte != 0);
            return Ok(Self {
                has_damaged_header,
                ..Self::default()
            });
        };
        let (version, salt) = (read_u32(header, 3), read_u32(header, 4));
        if version != FORMAT_VERSION {
            let message =
                format!("it has format {version}, and this version reads format {FORMAT_VERSION}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        Ok(Self {
            bytes,
            salt,
            offset: FILE_HEADER_BYTES,
            has_damaged_header: false,
        })
    }

    pub fn get_size(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the record's number and its body.
    pub fn read_record(&mut self) -> Option<(u32, &[u8])> {
        loop {
            let (header, rest) = self
                .bytes
                .get(self.offset..)?
                .split_at_checked(RECORD_HEADER_BYTES)?;
            let length = read_u32(header, 0) as usize;
            if length == 0 {
                // No header starts more than three bytes before a non-zero byte.
                let zero_count = self.bytes[self.offset..].iter().position(|byte| *byte != 0);
                self.offset = zero_count.map_or(usize::MAX, |count| self.offset + count - 3);
            } else if let Some(body) = rest.get(..length)
                && get_header_checksum(&header[..12], self.salt, self.offset) == read_u32(header, 3)
            {
                self.offset += RECORD_HEADER_BYTES + length;
                if crc32fast::hash(body) == read_u32(header, 2) {
                    return Some((read_u32(header, 1), body));
                }
            } else {
                self.offset += 1;
            }
        }
    }
}
