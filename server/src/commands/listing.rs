//! Keeps docs/commands.md in step with the command table.

use std::collections::BTreeMap;

use crate::command::flags::UNIMPLEMENTED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const HEAD: &str = "\
# Commands

Each command takes every option that Redis 8.8 has, in RESP2 and RESP3. [differences.md](differences.md) lists the
exceptions, and [controls.md](controls.md) describes `DOUBLE`.

This page is generated from the command table: `UPDATE_DOCS=1 cargo test -p redouble-server --lib listing`.

| Family | Commands |
| --- | --- |
";

fn page() -> String {
    let (mut families, mut unimplemented) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for parent in super::all() {
        let runs_alone = parent.subcommands.is_empty() || parent.accepts(1);
        for command in parent.subcommands.iter().chain(runs_alone.then_some(parent)) {
            let list = if command.has(UNIMPLEMENTED) {
                &mut unimplemented
            } else {
                families.entry(command.family).or_default()
            };
            list.push(command.format_name());
        }
    }
    let joined = |mut names: Vec<String>| {
        names.sort();
        names.join(", ")
    };
    let rows: String =
        families.into_iter().map(|(family, names)| format!("| {family} | {} |\n", joined(names))).collect();
    let unimplemented = joined(unimplemented);
    format!(
        "{HEAD}{rows}\n## Not implemented\n\nThese answer `ERR redouble does not implement NAME`.\n\n{unimplemented}\n"
    )
}

#[test]
fn the_documented_commands_are_those_in_the_table() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page(),
        "docs/commands.md is out of date; it says how to update it"
    );
}
