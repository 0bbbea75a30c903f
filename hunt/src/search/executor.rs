//! Makes the runs of one job in the fastest mode that is valid for the plan.

use std::sync::Arc;

use super::case::{Case, Record, RunResult};
use super::run::run_case;
use crate::error::{Error, Result};
use crate::scheduler::{Context, Event, PatternCache, World};
use crate::system::{Environment, Histories, LaunchOptions, Launcher, MemoisedSystem, RealSystem};

/// A hunt forgets its histories when they take more memory than this.
const MAX_HISTORY_BYTES: usize = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Known steps come from the histories.
    Memoised,
    /// Every step is taken by a real process, which may be forked from a snapshot of its start.
    Snapshots,
    /// Every process is started anew, as in a replay.
    Fresh,
}

/// The state after `setup`, where a copy can replace running it again.
struct PreparedState {
    world: World,
    events: Vec<Event>,
}

pub struct Executor<'a> {
    pub environment: &'a Environment,
    real: RealSystem<'a>,
    pub histories: Histories,
    patterns: PatternCache,
    /// Why the plan cannot be memoised.
    pub impurity: Option<String>,
    shows_real_pids: bool,
    pub debugged_worker: Option<usize>,
    configuration: Option<(Mode, LaunchOptions)>,
    prepared: Option<PreparedState>,
}

impl<'a> Executor<'a> {
    pub fn new(environment: &'a Environment, job_index: usize) -> Result<Self> {
        Ok(Self {
            environment,
            real: RealSystem::new(Launcher::new(environment, job_index)?),
            histories: Histories::default(),
            patterns: PatternCache::default(),
            impurity: None,
            shows_real_pids: false,
            debugged_worker: None,
            configuration: None,
            prepared: None,
        })
    }

    pub fn get_launcher(&mut self) -> &mut Launcher<'a> {
        &mut self.real.launcher
    }

    pub fn get_fastest_mode(&self) -> Mode {
        if self.impurity.is_none() { Mode::Memoised } else { Mode::Snapshots }
    }

    /// Whether runs use a database or a file that overlapping runs would share.
    pub fn uses_common_resources(&self) -> bool {
        self.real.upstream_connect_count > 0 || self.real.launcher.tracer.side_effects.has_written_common_file
    }

    pub fn run(&mut self, case: &Case, record: &Record) -> Result<RunResult> {
        if self.histories.byte_count > MAX_HISTORY_BYTES {
            self.configuration = None;
        }
        self.retry_in_valid_mode(|executor| executor.run_in_mode(executor.get_fastest_mode(), case, record))
    }

    /// Runs on new processes, exactly as `replay` does.
    pub fn run_fresh(&mut self, case: &Case, record: &Record) -> Result<RunResult> {
        self.retry_in_valid_mode(|executor| executor.run_in_mode(Mode::Fresh, case, record))
    }

    /// Repeats `attempt` for as long as it shows that the executor has assumed too much of the plan.
    pub fn retry_in_valid_mode<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let capabilities = self.histories.get_capabilities();
            let reason = match attempt(self) {
                Err(Error::InvalidMode(reason)) => reason,
                result => return result,
            };
            self.configuration = None;
            if self.real.launcher.tracer.side_effects.needs_real_pids && !self.shows_real_pids {
                self.shows_real_pids = true;
            } else if capabilities == self.histories.get_capabilities()
                && self.impurity.replace(reason.clone()).is_some()
            {
                return Err(Error::Uncontrolled(reason));
            }
        }
    }

    fn run_in_mode(&mut self, mode: Mode, case: &Case, record: &Record) -> Result<RunResult> {
        let (mut world, events) = self.prepare_world(mode, case)?;
        let result = self.with_context(mode, events, |context| run_case(&mut world, context, case, record));
        self.dispose_world(mode, world);
        let uncontrolled = self.real.launcher.tracer.side_effects.uncontrolled.as_deref().map(Arc::from);
        result.map(|result| RunResult {
            uncontrolled_reason: result.uncontrolled_reason.clone().or(uncontrolled),
            ..result
        })
    }

    pub fn with_context<T>(
        &mut self,
        mode: Mode,
        events: Vec<Event>,
        use_context: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let (environment, patterns) = (self.environment, &mut self.patterns);
        if mode == Mode::Memoised {
            let system = &mut MemoisedSystem { real: &mut self.real, histories: &mut self.histories };
            use_context(&mut Context { environment, system, patterns, events })
        } else {
            use_context(&mut Context { environment, system: &mut self.real, patterns, events })
        }
    }

    /// Ends the real processes and connections of a run.
    pub fn dispose_world(&mut self, mode: Mode, mut world: World) {
        if mode != Mode::Memoised {
            self.real.kill_all();
            self.restart_timeout(&mut world);
            // An error here recurs in the next run, if there is one.
            let _ = self.with_context(mode, Vec::new(), |context| world.close_external_connections(context));
        }
    }

    /// Starts the plan's `timeout` anew.
    pub fn restart_timeout(&mut self, world: &mut World) {
        world.set_script_interrupt(Arc::new(self.real.launcher.restart_timeout()));
    }

    /// Returns the state after `setup`, with the events so far.
    pub fn prepare_world(&mut self, mode: Mode, case: &Case) -> Result<(World, Vec<Event>)> {
        let options = LaunchOptions {
            random_seed: case.random_seed,
            start_ms: case.start_ms,
            uses_snapshots: mode != Mode::Fresh,
            shows_real_pids: self.shows_real_pids,
            debugged_worker: self.debugged_worker,
        };
        if self.configuration.replace((mode, options)) != Some((mode, options)) {
            self.histories.reset(&mut self.real.launcher)?;
            self.real.launcher.configure(options);
            self.prepared = None;
        }
        if mode != Mode::Memoised || self.prepared.is_none() {
            self.real.launcher.clear_run_directory()?;
        }
        let (mut world, events) = match &self.prepared {
            Some(prepared) => (prepared.world.clone(), prepared.events.clone()),
            None => self.run_setup(mode, case)?,
        };
        self.restart_timeout(&mut world);
        Ok((world, events))
    }

    fn run_setup(&mut self, mode: Mode, case: &Case) -> Result<(World, Vec<Event>)> {
        let mut world = World::new(self.environment, case.random_seed, case.start_ms)?;
        self.restart_timeout(&mut world);
        let earlier_effect = self.real.launcher.tracer.side_effects.shared_state.take();
        let connect_count = self.real.upstream_connect_count;
        let events = self.with_context(Mode::Fresh, Vec::new(), |context| {
            world.run_setup(context).map(|()| std::mem::take(&mut context.events))
        });
        let side_effects = &mut self.real.launcher.tracer.side_effects;
        let has_written_files = side_effects.shared_state.is_some();
        side_effects.shared_state = side_effects.shared_state.take().or(earlier_effect);
        let obstacle = match () {
            () if !world.has_no_processes() => Some("`setup` leaves a process running, or calls a mock"),
            () if self.real.upstream_connect_count > connect_count => {
                Some("`setup` connects to a server that the plan does not start")
            }
            () => None,
        };
        let events = match (events, obstacle) {
            (Ok(_), Some(reason)) if mode == Mode::Memoised => Err(Error::InvalidMode(reason.into())),
            (events, _) => events,
        };
        let Ok(events) = events else {
            self.dispose_world(Mode::Fresh, world);
            return Err(events.expect_err("the pattern has not matched"));
        };
        if mode == Mode::Memoised {
            self.real.launcher.forget_file_writes();
            self.histories.reset(&mut self.real.launcher)?;
        }
        if mode == Mode::Memoised || mode == Mode::Snapshots && obstacle.is_none() && !has_written_files {
            self.prepared = Some(PreparedState { world: world.clone(), events: events.clone() });
        }
        Ok((world, events))
    }
}
