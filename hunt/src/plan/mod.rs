//! The plan: which programs to run, and what may happen to them.

mod parse;
mod shell;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redouble_sim::fault::Faults;

use crate::error::{Error, Result};
pub(crate) use shell::insert_exec;

const MAX_PLAN_BYTES: u64 = 1 << 20;

/// A validated plan.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The faults that a search may inject, except into a worker that has its own.
    pub faults: Faults,
    /// The file, as the user named it.
    pub(crate) path: PathBuf,
    pub(crate) working_directory: PathBuf,
    pub(crate) setup: Option<Program>,
    pub(crate) done: Option<Program>,
    pub(crate) check: Program,
    /// One entry for each copy, so a `count` of two gives two.
    pub(crate) workers: Vec<Worker>,
    pub(crate) requests: Vec<HttpRequest>,
    pub(crate) gates: Vec<Gate>,
    pub(crate) invariants: Vec<Invariant>,
    pub(crate) redis_settings: Vec<RedisSetting>,
    pub(crate) settle_ms: Option<u64>,
    pub(crate) pause_ms: Option<u64>,
    pub(crate) timeout: Duration,
    pub(crate) parallel: Option<bool>,
}

/// A shell command, and the line of the plan that gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Program {
    pub command: String,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Worker {
    pub program: Program,
    /// The name under which it serves HTTP.
    pub listen: Option<String>,
    pub faults: Option<Faults>,
}

#[derive(Clone, Debug)]
pub(crate) struct HttpRequest {
    pub to: String,
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// A service whose requests are scheduled too.
#[derive(Clone, Debug)]
pub(crate) struct Gate {
    pub name: String,
    pub server: GateServer,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum GateServer {
    /// A running server, as `HOST:PORT`.
    Upstream { address: String, is_tls: bool },
    /// A mock that each run starts.
    Command(Program),
}

#[derive(Clone, Debug)]
pub(crate) struct Invariant {
    pub name: String,
    pub condition: Condition,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Lua(String),
    Sql { gate_index: usize, query: String },
}

/// One flag of `serve`.
#[derive(Clone, Debug)]
pub(crate) struct RedisSetting {
    pub name: String,
    pub value: String,
    pub line: usize,
}

impl Plan {
    /// Reads a plan, and checks that the programs that it names exist.
    pub fn load(path: &Path) -> Result<Self> {
        let mut text = String::new();
        let create_error =
            |cause: &dyn Display| Error::Plan(format!("cannot read {}: {cause}", path.display()));
        let read = File::open(path).and_then(|file| file.take(MAX_PLAN_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|error| create_error(&error))? as u64 > MAX_PLAN_BYTES {
            return Err(create_error(&"a plan is at most 1 MB"));
        }
        let plan = Self::parse(path, &text)?;
        let hooks = plan.setup.iter().chain(&plan.done).chain([&plan.check]);
        let mocks = plan.gates.iter().filter_map(Gate::get_program);
        let mut programs: Vec<&Program> =
            hooks.chain(mocks).chain(plan.workers.iter().map(|worker| &worker.program)).collect();
        programs.dedup();
        programs.into_iter().try_for_each(|program| shell::require_executable(&plan, program))?;
        Ok(plan)
    }

    /// The same plan with `faults` in place of its own. A worker that has its own keeps those that are among them.
    #[must_use]
    pub fn with_faults(mut self, faults: Faults) -> Self {
        for own in self.workers.iter_mut().filter_map(|worker| worker.faults.as_mut()) {
            *own = own.iter().filter(|&kind| faults.contains(kind)).fold(Faults::NONE, Faults::with);
        }
        Self { faults, ..self }
    }

    /// An error that points at a line of the plan.
    pub(crate) fn make_line_error(&self, line: usize, problem: impl Display) -> Error {
        Error::Plan(format!("{}:{line}: {problem}", self.path.display()))
    }
}

impl Gate {
    pub fn get_program(&self) -> Option<&Program> {
        if let GateServer::Command(program) = &self.server { Some(program) } else { None }
    }
}
