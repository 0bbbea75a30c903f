//! What the commands that trace real processes do on other systems.

use std::path::Path;
use std::process::Command;

use redouble_server::Server;
use redouble_sim::report::{Report, Trace};
use redouble_sim::search::Search;

use super::{HuntFlags, ProofFlags, ReplayResult};
use crate::output::Failure;

fn fail<T>(feature: &str) -> Result<T, Failure> {
    Err(format!("{feature} needs Linux, because it intercepts system calls; run it in a Linux container")
        .into())
}

pub fn hunt(_: &Path, _: &Search, _: &HuntFlags) -> Result<Report, Failure> {
    fail("hunt")
}

pub fn prove(_: &Path, _: &ProofFlags) -> Result<Report, Failure> {
    fail("proving a plan")
}

pub fn replay(_: &Trace, _: Option<usize>) -> Result<ReplayResult, Failure> {
    fail("replaying a hunt")
}

pub fn run_on_virtual_clock(_: Command, _: &Server, _: u16, _: &mut dyn FnMut(i32)) -> Result<u8, Failure> {
    fail("--clock virtual")
}
