//! Saves a file whole or not at all, and tells a disk that has failed from a path that is wrong.

use std::fs::{self, File};
use std::io::{self, Error, ErrorKind, Write};
use std::path::Path;

use rustix::io::Errno;

/// A wrong path stops the proxy at start, where it can be corrected. This must not: the app would be cut off for
/// as long as the disk is full, or the kernel keeps a damaged volume read-only.
pub fn has_failed(error: &Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, ReadOnlyFilesystem, StaleNetworkFileHandle, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge | ReadOnlyFilesystem | StaleNetworkFileHandle)
        || Errno::from_io_error(error) == Some(Errno::IO)
}

/// It is on the disk when this returns.
pub fn save_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let draft = path.with_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all()
}
