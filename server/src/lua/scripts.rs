//! The scripts and libraries that one engine has loaded.

use std::sync::Arc;

use super::script::shebang_flags;
use super::{Flags, Library, Script, Settings};
use crate::error::CommandResult;
use crate::table::Table;

/// Redis keeps this many of the scripts that came by EVAL, and drops the least recently used.
const MAX_EVALUATED: usize = 500;
/// Use is not recorded among this few scripts, so that running one copies nothing in a cloned engine.
const MIN_SCRIPTS_FOR_LRU: usize = 32;

/// Cheap to clone: both tables are copied on write.
#[derive(Clone, Default)]
pub struct Scripts {
    cache: Option<Arc<Cache>>,
    libraries: Option<Arc<Libraries>>,
    pub settings: Settings,
}

#[derive(Clone, Default)]
struct Cache {
    by_sha: Table<Cached>,
    evaluated: usize,
    evicted: usize,
    uses: u64,
}

#[derive(Clone)]
struct Cached {
    script: Arc<Script>,
    /// `None` after SCRIPT LOAD, whose scripts stay.
    last_use: Option<u64>,
}

#[derive(Clone, Default)]
struct Libraries {
    by_name: Table<Arc<Library>>,
    /// By the function's name in lower case.
    functions: Table<(Arc<Library>, usize)>,
}

impl Scripts {
    pub fn contains(&self, sha: &[u8]) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.by_sha.contains(&sha.to_ascii_lowercase()))
    }

    pub fn digests(&self) -> impl Iterator<Item = &[u8]> {
        self.cache.iter().flat_map(|cache| cache.by_sha.keys()).map(|sha| &**sha)
    }

    /// Finds a script in order to run it. `sha` is in lower case.
    pub fn get_for_execution(&mut self, sha: &[u8]) -> Option<&Arc<Script>> {
        let cache = self.cache.as_mut()?;
        let index = cache.by_sha.position(sha)?;
        if cache.evaluated > MIN_SCRIPTS_FOR_LRU && cache.by_sha.get_index(index).1.last_use.is_some() {
            let cache = Arc::make_mut(cache);
            cache.uses += 1;
            cache.by_sha.get_index_mut(index).last_use = Some(cache.uses);
        }
        Some(&cache.by_sha.get_index(index).1.script)
    }

    /// The flags of the script that `command` would run, given its source, digest or name.
    pub fn declared_flags(&self, command: &str, script: &[u8]) -> Option<Flags> {
        match command.trim_end_matches("_ro") {
            "eval" => shebang_flags(script).ok(),
            "evalsha" => self.cache.as_ref()?.by_sha.get(&script.to_ascii_lowercase())?.script.flags,
            "fcall" => self.function(script).map(|(library, index)| library.functions[index].flags),
            _ => None,
        }
    }

    /// Caches a script. One that is not `is_permanent` may be dropped for later ones.
    pub fn add(&mut self, script: &Arc<Script>, is_permanent: bool) {
        if self.get_for_execution(script.sha.as_bytes()).is_some() {
            return;
        }
        let cache = Arc::make_mut(self.cache.get_or_insert_default());
        if !is_permanent && cache.evaluated == MAX_EVALUATED {
            let uses = cache
                .by_sha
                .iter()
                .enumerate()
                .filter_map(|(index, (_, cached))| Some((cached.last_use?, index)));
            cache.by_sha.swap_remove_at(uses.min().expect("some came by EVAL").1);
            cache.evicted += 1;
        } else if !is_permanent {
            cache.evaluated += 1;
        }
        cache.uses += 1;
        let last_use = (!is_permanent).then_some(cache.uses);
        cache.by_sha.insert(script.sha.as_bytes(), Cached { script: script.clone(), last_use });
    }

    pub fn flush_scripts(&mut self) {
        self.cache = None;
        self.settings = Settings::default();
    }

    pub fn script_count(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.by_sha.len())
    }

    pub fn evicted_count(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.evicted)
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Arc<Library>> {
        self.libraries.iter().flat_map(|libraries| libraries.by_name.iter().map(|(_, library)| library))
    }

    pub fn library_count(&self) -> usize {
        self.libraries().count()
    }

    pub fn function_count(&self) -> usize {
        self.libraries.as_ref().map_or(0, |libraries| libraries.functions.len())
    }

    pub fn has_library(&self, name: &str) -> bool {
        self.libraries.as_ref().is_some_and(|libraries| libraries.by_name.contains(name.as_bytes()))
    }

    /// A function's library, and its index there.
    pub fn function(&self, name: &[u8]) -> Option<(Arc<Library>, usize)> {
        self.libraries.as_ref()?.functions.get(&name.to_ascii_lowercase()).cloned()
    }

    /// Adds a library, in place of any of the same name.
    pub fn add_library(&mut self, library: Arc<Library>) -> CommandResult {
        for function in &library.functions {
            if self.function(function.name.as_bytes()).is_some_and(|(owner, _)| owner.name != library.name) {
                return Err(format!("ERR Function {} already exists", function.name).into());
            }
        }
        self.remove_library(library.name.as_bytes());
        let libraries = Arc::make_mut(self.libraries.get_or_insert_default());
        for (index, function) in library.functions.iter().enumerate() {
            libraries
                .functions
                .insert(function.name.to_ascii_lowercase().as_bytes(), (library.clone(), index));
        }
        libraries.by_name.insert(library.name.as_bytes(), library.clone());
        Ok(())
    }

    /// Returns whether there was such a library.
    pub fn remove_library(&mut self, name: &[u8]) -> bool {
        let Some(libraries) = self.libraries.as_mut().map(Arc::make_mut) else { return false };
        let Some(library) = libraries.by_name.swap_remove(name) else { return false };
        for function in &library.functions {
            libraries.functions.swap_remove(function.name.to_ascii_lowercase().as_bytes());
        }
        true
    }

    pub fn swap_libraries(&mut self, other: &mut Scripts) {
        std::mem::swap(&mut self.libraries, &mut other.libraries);
    }

    pub fn flush_libraries(&mut self) {
        self.libraries = None;
    }
}
