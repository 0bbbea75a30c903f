//! Compiles the Lua interpreter in `vendor/lua`.

fn main() {
    const DIRECTORY: &str = "vendor/lua";
    println!("cargo::rerun-if-changed={DIRECTORY}");
    let entries = std::fs::read_dir(DIRECTORY).expect("the Lua sources are part of the crate");
    let paths = entries.map(|entry| entry.expect("the directory is readable").path());
    let mut sources: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "c")).collect();
    sources.sort();
    let mut build = cc::Build::new();
    build.define("LUA_USE_POSIX", None).define("LUA_USE_APICHECK", None).flag("-UNDEBUG");
    build.warnings(false).files(sources).compile("redouble_lua");
}
