//! `redouble init`: a first plan, seed and check for the project's queue library.

mod detect;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use crate::output::{Failure, print_line};

/// The plan that `init` writes, and that `hunt` reads by default.
pub const DEFAULT_PLAN: &str = "redouble.toml";
/// Where the scripts go. The name must be a Python identifier, and must not shadow the `redouble` package.
const SCRIPT_DIRECTORY: &str = "redouble_hunt";

/// The arguments of `redouble init`.
#[derive(Args, Debug)]
pub struct InitArgs {
    /// The project's root directory
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The queue library [default: the one that the project's manifest lists]
    #[arg(long, value_name = "NAME")]
    library: Option<Library>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Library {
    Laravel,
    Celery,
    Rq,
    Bullmq,
    Sidekiq,
}

impl Library {
    fn get_name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

struct Script {
    file_name: &'static str,
    content: String,
}

macro_rules! load_templates {
    ($library:literal: $($file_name:literal),+) => {
        vec![$(Script {
            file_name: $file_name,
            content: include_str!(concat!("templates/", $library, "/", $file_name)).into(),
        }),+]
    };
}

/// The commands and scripts of one library's plan.
struct Starter {
    setup: String,
    check: String,
    worker: String,
    scripts: Vec<Script>,
}

impl Starter {
    fn new(library: Library, root: &Path) -> Self {
        match library {
            Library::Laravel => {
                // A cached configuration would ignore the environment, and with it the hunt's server.
                let php =
                    "APP_CONFIG_CACHE=$REDOUBLE_DIR/config.php CACHE_DRIVER=array CACHE_STORE=array php";
                Starter {
                    setup: format!("{php} {SCRIPT_DIRECTORY}/seed.php"),
                    check: format!("{php} {SCRIPT_DIRECTORY}/check.php"),
                    worker: format!("{php} artisan queue:work redis --tries=3"),
                    scripts: load_templates!("laravel": "seed.php", "check.php"),
                }
            }
            Library::Celery => {
                let mut scripts = load_templates!("celery": "jobs.py", "seed.py");
                if let Some(import) = detect::find_celery_import(root) {
                    let jobs = scripts[0].content.replace("import celery\n", "");
                    scripts[0].content = jobs.replace("app = celery.Celery()", &import);
                }
                let worker =
                    "celery -A redouble_hunt.jobs worker --concurrency 1 --hostname w$REDOUBLE_WORKER";
                Self::new_python(root, "CELERY_BROKER_URL=$REDIS_URL ", worker, scripts)
            }
            Library::Rq => {
                let scripts = load_templates!("rq": "jobs.py", "seed.py");
                Self::new_python(root, "", "rq.cli worker --url $REDIS_URL", scripts)
            }
            Library::Bullmq => Starter {
                setup: format!("node {SCRIPT_DIRECTORY}/seed.cjs"),
                check: format!("node {SCRIPT_DIRECTORY}/check.cjs"),
                worker: format!("node {SCRIPT_DIRECTORY}/worker.cjs"),
                scripts: load_templates!("bullmq": "worker.cjs", "seed.cjs", "check.cjs"),
            },
            Library::Sidekiq => {
                let launcher = if root.join("Gemfile.lock").exists() { "bundle exec " } else { "" };
                Starter {
                    setup: format!("{launcher}ruby {SCRIPT_DIRECTORY}/seed.rb"),
                    check: format!("{launcher}ruby {SCRIPT_DIRECTORY}/check.rb"),
                    worker: format!(
                        "{launcher}sidekiq --require ./{SCRIPT_DIRECTORY}/jobs.rb --queue default --concurrency 1"
                    ),
                    scripts: load_templates!("sidekiq": "jobs.rb", "seed.rb", "check.rb"),
                }
            }
        }
    }

    fn new_python(root: &Path, variables: &str, worker_module: &str, mut scripts: Vec<Script>) -> Self {
        let interpreters = [".venv/bin/python", "venv/bin/python"];
        let python = interpreters.into_iter().find(|path| root.join(path).exists()).unwrap_or("python3");
        let search_path = if root.join("src").is_dir() { "PYTHONPATH=src:$PYTHONPATH " } else { "" };
        let run_module = format!("{variables}{search_path}{python} -m");
        scripts.extend(load_templates!("rq": "check.py"));
        Starter {
            setup: format!("{run_module} {SCRIPT_DIRECTORY}.seed"),
            check: format!("{run_module} {SCRIPT_DIRECTORY}.check"),
            worker: format!("{run_module} {worker_module}"),
            scripts,
        }
    }

    fn format_plan(&self) -> String {
        let Starter { setup, check, worker, .. } = self;
        format!(include_str!("templates/plan.toml"), setup = setup, check = check, worker = worker)
    }
}

/// Writes the files, unless any of them exists.
pub fn run(args: &InitArgs) -> Result<ExitCode, Failure> {
    let root = &args.directory;
    if !root.is_dir() {
        return Err(format!("{} is not a directory", root.display()).into());
    }
    let library = args.library.map_or_else(|| detect::detect_library(root), Ok)?;
    let starter = Starter::new(library, root);
    let plan_path = root.join(DEFAULT_PLAN);
    let mut files = vec![(plan_path.clone(), starter.format_plan())];
    let script_directory = root.join(SCRIPT_DIRECTORY);
    files.extend(
        starter.scripts.into_iter().map(|script| (script_directory.join(script.file_name), script.content)),
    );
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(format!("{} already exists, so nothing was written", path.display()).into());
    }
    fs::create_dir_all(&script_directory)
        .map_err(|error| format!("cannot create {}: {error}", script_directory.display()))?;
    print_line(format_args!("Writing a plan for {}:", library.get_name()));
    for (path, content) in &files {
        File::create_new(path)
            .and_then(|mut file| file.write_all(content.as_bytes()))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        print_line(format_args!("    {}", path.display()));
    }
    let plan_text = plan_path.to_string_lossy();
    let plan =
        if root == Path::new(".") { String::new() } else { format!(" {}", shell_words::quote(&plan_text)) };
    print_line(format_args!(
        "\nIt runs a sample job. Replace that with one of yours in the seed, and state its result in the check.\n    \
         redouble hunt{plan} --runs 10         varies the order of two workers\n    \
         redouble hunt{plan} --faults crash    also kills them"
    ));
    Ok(ExitCode::SUCCESS)
}
