//! Lua 5.1 for scripts and functions.
//!
//! Engines are cloned far too often to own an interpreter. Each thread has one, made on first use, that
//! holds nothing but compiled code. What an engine has loaded is in its [`Scripts`].

mod bit;
mod convert;
mod interpreter;
mod json;
mod library;
mod msgpack;
mod native;
mod packing;
mod redis;
mod sandbox;
mod script;
mod scripts;
mod stack;
#[cfg(test)]
mod tests;

pub use interpreter::{Call, Interpreter};
pub use library::{Library, name_in as library_name};
pub use native::{Host, Settings};
pub use script::{Flags, Script};
pub use scripts::Scripts;
