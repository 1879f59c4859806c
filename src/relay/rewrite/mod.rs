//! The rewriting route: a local port for each broker, and responses patched to name those ports.

mod holder;
mod port_map;
mod ports;

pub use holder::Holder;
pub use port_map::PortMap;
pub use ports::Ports;
