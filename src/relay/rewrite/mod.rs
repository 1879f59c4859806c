//! The rewriting route: a local port for each broker, and responses patched to name those ports.

mod map_file;
mod patcher;
mod port_map;
mod ports;

pub use patcher::Patcher;
pub use port_map::PortMap;
pub use ports::Ports;
