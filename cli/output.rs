//! What `sim`, `prove`, `hunt` and `replay` share: flags, progress, saved traces and exit status.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;

use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use redouble_sim::report::{self, EventLog, Finding, Report, render_timeline};
use redouble_sim::search::{CancellationToken, Search, Shard};

/// Bad usage or set-up, as a message for the user. It ends the program with status 2.
pub type Failure = Box<dyn std::error::Error>;

/// The flags that choose seeds and threads.
#[derive(Args, Debug)]
pub struct SearchFlags {
    /// How many runs to make, over all shards [default: 1000 for sim, 200 to compare all designs, 100 for hunt]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 53))]
    pub runs: Option<u64>,
    /// The first run's seed; the others count up from it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// How many runs to make at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Make only the I-th of N equal shares of the runs, counting from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

impl SearchFlags {
    /// The search that the flags ask for.
    pub fn build_search(&self, default_runs: u64, stop: &CancellationToken) -> Search {
        Search {
            seed: self.seed,
            runs: self.runs.unwrap_or(default_runs),
            jobs: self.jobs.map_or(Search::default().jobs, usize::from),
            shard: self.shard.unwrap_or_default(),
            stop: stop.clone(),
        }
    }
}

/// The flags that print_line where results go.
#[derive(Args, Debug)]
pub struct OutputFlags {
    /// The directory for trace files
    #[arg(long, value_name = "DIR", default_value = "redouble-traces")]
    pub out: PathBuf,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write each finding's HTML timeline beside its trace
    #[arg(long)]
    pub timelines: bool,
    /// Print one line of JSON for each design, and nothing else
    #[arg(long)]
    pub json: bool,
}

impl OutputFlags {
    /// Fails before a search if `--junit` is unwritable, or is one of `input_paths`.
    pub fn check_paths(&self, input_paths: &[PathBuf]) -> Result<(), Failure> {
        self.junit.as_ref().map_or(Ok(()), |path| check_output_path("--junit", path, input_paths))
    }

    /// Saves each finding's trace under `--out`, or else in a temporary directory, and records its path.
    pub fn save_traces(&self, report: &mut Report) {
        for finding in &mut report.findings {
            let Some(example) = &finding.example else { continue };
            let design = sanitize_file_name(&report.design);
            let kind = sanitize_file_name(&finding.kind);
            // The hash keeps searches with other flags from overwriting this trace.
            let file_name = format!("{design}-{kind}-{:08x}.json", example.fingerprint() as u32);
            let save_in = |directory: &Path| {
                let path = directory.join(&file_name);
                let saved = fs::create_dir_all(directory).and_then(|()| example.save(&path));
                saved.map_err(describe_write_error(&path)).map(|()| path)
            };
            let saved = save_in(&self.out).or_else(|error| {
                print_diagnostic(format_args!("warning: {error}; using a temporary directory instead"));
                save_in(&tempfile::Builder::new().prefix("redouble-traces-").tempdir()?.keep())
            });
            finding.path = saved.map_err(record_write_error).ok();
            if let Some(path) = finding.path.as_ref().filter(|_| self.timelines) {
                write_timeline_beside(path, &example.story);
            }
        }
    }

    /// Prints the JSON lines, if `--json` was given.
    pub fn print_json(&self, reports: &[Report]) {
        if self.json {
            reports.iter().for_each(|report| print_line(report.json()));
        }
    }

    /// Writes the JUnit report, if `--junit` was given.
    pub fn write_junit(&self, command: &str, reports: &[Report]) {
        if let Some(path) = &self.junit {
            write_file(path, &report::render_junit(command, reports));
        }
    }

    /// Prints the JSON lines and writes the JUnit report, where the flags ask for them.
    pub fn publish(&self, command: &str, reports: &[Report]) {
        self.print_json(reports);
        self.write_junit(command, reports);
    }
}

/// Fails if `path`, the value of `flag`, is unwritable or is the same file as one of `input_paths`.
pub fn check_output_path(flag: &str, path: &Path, input_paths: &[PathBuf]) -> Result<(), Failure> {
    let get_file_id = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let file_id = get_file_id(path);
    if file_id.is_some() && !path.is_file() && !path.is_dir() {
        // Opening a named pipe or a device has side effects.
        return Ok(());
    }
    if file_id.is_some() && input_paths.iter().any(|input| get_file_id(input) == file_id) {
        return Err(format!("{flag} {} would overwrite an input file", path.display()).into());
    }
    let is_new = fs::symlink_metadata(path).is_err();
    create_parent_directory(path)
        .and_then(|()| File::options().append(true).create(true).open(path))
        .and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) })
        .map_err(describe_write_error(path))
}

/// Writes a story's timeline page.
pub fn write_html(path: &Path, story: &EventLog) {
    write_file(path, &render_timeline(story));
}

/// Writes a story's timeline page beside `trace_path`, and prints where. The test helpers read that line.
pub fn write_timeline_beside(trace_path: &Path, story: &EventLog) {
    let is_json = trace_path.extension().is_some_and(|extension| extension == "json");
    let path =
        if is_json { trace_path.with_extension("html") } else { trace_path.with_added_extension("html") };
    write_html(&path, story);
    print_diagnostic(format_args!("Timeline: {}", path.display()));
}

fn create_parent_directory(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write_file(path: &Path, content: &str) {
    if let Err(error) = create_parent_directory(path).and_then(|()| fs::write(path, content)) {
        record_write_error(describe_write_error(path)(error));
    }
}

fn describe_write_error(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| format!("cannot write {}: {error}", path.display()).into()
}

/// The failures to write a result. They do not interrupt the other outputs, and `main` reports them.
static WRITE_ERRORS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Makes `main` print `error`, and exit with 2 in place of 0.
pub fn record_write_error(error: Failure) {
    WRITE_ERRORS.lock().expect("no holder panics").insert(error.to_string());
}

/// Returns the messages of the writes that failed.
pub fn take_write_errors() -> BTreeSet<String> {
    std::mem::take(&mut WRITE_ERRORS.lock().expect("no holder panics"))
}

/// Prints a line. A closed pipe, as after `head`, changes neither the run nor its exit status.
pub fn print_line(line: impl Display) {
    if let Err(error) = writeln!(io::stdout(), "{line}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        record_write_error(format!("cannot write to standard output: {error}").into());
    }
}

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic after a terminal hang-up.
pub fn print_diagnostic(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints a finding's story, and the command that replays it.
pub fn print_finding(finding: &Finding) {
    if let Some(example) = &finding.example {
        print_line(&example.story);
    }
    if let Some(path) = &finding.path {
        print_line(format_args!(
            "Replay it (add --html FILE for a timeline):\n    {}",
            format_replay_command(path)
        ));
    }
}

/// The shell command that replays a trace.
pub fn format_replay_command(trace: &Path) -> String {
    let path = trace.to_string_lossy();
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
    format!("redouble replay {}", shell_words::quote(&path))
}

/// The exit status for a report.
pub fn get_exit_code(report: &Report) -> ExitCode {
    ExitCode::from(report.verdict.exit_status())
}

/// A progress bar on a terminal's standard error, which goes away when dropped.
/// With no total, it shows only the count and its message.
pub fn create_progress_bar(label: &str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{prefix} [{bar:30}] {human_pos}/{human_len} {elapsed} {msg}")
        }
        None => (ProgressBar::no_length(), "{prefix} {human_pos} {elapsed} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    bar.with_style(style).with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear)
}

/// Reduces `text` to at most 60 ASCII letters, digits and hyphens.
fn sanitize_file_name(text: &str) -> String {
    let words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let joined = words.join("-");
    joined[joined.len().saturating_sub(60)..].trim_start_matches('-').to_owned()
}
