//! What the process asks of its operating system, apart from sockets.

pub mod clock;
pub mod disk;
pub mod interrupts;
pub mod logging;
pub mod supervisor;
