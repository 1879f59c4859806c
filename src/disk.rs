//! Tells a disk that is out of room from a path that is wrong.

use std::io::{Error, ErrorKind};

/// A wrong path stops the proxy at start, where it can be corrected. This must not: the app would
/// be cut off for as long as the disk is full.
pub fn is_full(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}
