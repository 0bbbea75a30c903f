//! Finds the queue library and the Celery application of a project.

use std::fs;
use std::path::Path;

use clap::ValueEnum;
use regex_lite::Regex;

use super::Library;
use crate::output::Failure;

const PYTHON_MANIFESTS: &[&str] =
    &["pyproject.toml", "requirements*.txt", "requirements/*.txt", "Pipfile", "setup.cfg", "setup.py"];

impl Library {
    /// Glob patterns, relative to the project's root.
    fn list_manifests(self) -> &'static [&'static str] {
        match self {
            Library::Laravel => &["composer.json"],
            Library::Celery | Library::Rq => PYTHON_MANIFESTS,
            Library::Bullmq => &["package.json"],
            Library::Sidekiq => &["Gemfile", "gems.rb", "*.gemspec"],
        }
    }

    /// Matches a dependency on the library, at the start of a line or of a string, outside a comment.
    fn build_dependency_pattern(self) -> Regex {
        let names = match self {
            Library::Laravel => r"laravel\\?/framework",
            Library::Celery => "celery",
            Library::Rq => "(django[-_]|flask[-_])?rq2?",
            Library::Bullmq => "(@nestjs/)?bullmq",
            Library::Sidekiq => "sidekiq(-pro|-ent)?",
        };
        Regex::new(&format!(r#"(?im)^([^#\n]*["'])?[ \t]*({names})[ \t]*(["'\[<>=~!;@#(\r]|$)"#))
            .expect("the pattern is valid")
    }
}

/// The paths under `root` that match `pattern`, with their text.
fn read_matching_files(
    root: &Path,
    pattern: &str,
) -> impl Iterator<Item = (std::path::PathBuf, String)> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().filter(|path| path.is_file()).filter_map(|path| {
        let bytes = fs::read(&path).ok()?;
        // Without its NUL bytes and byte order mark, the ASCII text of a UTF-16 file is readable too.
        let text = String::from_utf8_lossy(&bytes).replace(['\0', '\u{feff}', '\u{fffd}'], "");
        Some((path, text))
    })
}

/// Returns the one supported library that the manifests in `root` list.
pub fn detect_library(root: &Path) -> Result<Library, Failure> {
    let is_listed = |library: &Library| {
        let dependency = library.build_dependency_pattern();
        let mut manifests =
            library.list_manifests().iter().flat_map(|pattern| read_matching_files(root, pattern));
        manifests.any(|(_, text)| dependency.is_match(&text))
    };
    let join_names =
        |libraries: &[Library]| Vec::from_iter(libraries.iter().map(|library| library.get_name())).join(", ");
    let listed: Vec<Library> = Library::value_variants().iter().copied().filter(is_listed).collect();
    let problem = match listed[..] {
        [library] => return Ok(library),
        [] => format!(
            "no manifest in {} lists any of {}",
            root.display(),
            join_names(Library::value_variants())
        ),
        _ => format!("the manifests in {} list {}", root.display(), join_names(&listed)),
    };
    Err(format!("{problem}; choose one with --library").into())
}

/// Returns the Python statement that imports the project's Celery application as `app`.
pub fn find_celery_import(root: &Path) -> Option<String> {
    let assignment =
        Regex::new(r"(?m)^(\w+)(: *[\w.]+)? *= *(celery\.)?Celery\(").expect("the pattern is valid");
    let module_name = Regex::new(r"^([[:alpha:]_]\w*\.)*[[:alpha:]_]\w*$").expect("the pattern is valid");
    let bases = [root.join("src"), root.to_owned()];
    ["*.py", "*/*.py", "*/*/*.py"].into_iter().find_map(|pattern| {
        bases.iter().find_map(|base| {
            read_matching_files(base, pattern).find_map(|(path, source)| {
                let variable = assignment.captures(&source)?[1].to_owned();
                let depth = pattern.split('/').count();
                let path = path.with_extension("");
                let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
                let module = parts[parts.len() - depth..].join(".");
                let module = module.trim_end_matches(".__init__");
                let alias = if variable == "app" { "" } else { " as app" };
                let is_importable = module_name.is_match(module) && !module.starts_with("test");
                is_importable.then(|| format!("from {module} import {variable}{alias}"))
            })
        })
    })
}
