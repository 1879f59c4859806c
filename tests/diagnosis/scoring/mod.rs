//! Faults with a known truth, and a strict judge of what is said about them. The lab and the model both use it, and it
//! reads only the JSON that users get.
#![allow(dead_code, reason = "each target uses a part of it")]

pub mod charges;
pub mod claims;
pub mod faults;
pub mod replay;
pub mod saved;
pub mod score;
pub mod script;
pub mod tables;
pub mod truth;
