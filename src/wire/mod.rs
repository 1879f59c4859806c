//! Kafka's wire format: framing, resumable scanners and address patching.
//!
//! Nothing here touches a socket, a clock or shared state. Scanners take slices of any length and
//! leave the facts of one frame in a struct that is reused for the next.

pub mod admin;
mod api;
mod batch;
mod error_code;
mod facts;
mod framer;
mod hello;
mod layouts;
mod patch;
mod reader;
mod request;
mod response;
pub mod resync;
mod rewriter;
mod tail;

#[cfg(test)]
pub mod tests;

pub use api::{Api, Coordinator};
pub use batch::Batch;
pub use error_code::ErrorCode;
pub use facts::{
    Advertised, Answer, BrokerId, Call, HostPort, Leader, Part, Payload, Read, Request, Response, TopicRef, Topics,
};
pub use framer::{Flaw, Foreign, Progress};
pub use hello::Hello;
pub use patch::AddressBook;
pub use request::{RequestKind, RequestScanner};
pub use response::ResponseScanner;
pub use rewriter::Rewriter;
pub use tail::room_for_hints;
