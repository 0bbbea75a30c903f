//! What can be known about a shell command without running it.

use std::process::{Command, Stdio};

use super::{Plan, Program};
use crate::error::Result;

fn is_plain_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c))
}

/// Asks the shell for the command's first word, unless only running the command could tell what that is.
pub fn require_executable(plan: &Plan, program: &Program) -> Result<()> {
    let words = shell_words::split(&program.command).unwrap_or_default();
    let Some(name) = words.first().filter(|word| is_plain_word(word)) else { return Ok(()) };
    let mut lookup = Command::new("/bin/sh");
    lookup.args(["-c", "command -v -- \"$1\"", "sh", name]).current_dir(&plan.working_directory);
    if lookup.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success() {
        return Ok(());
    }
    let location =
        if name.contains('/') { plan.working_directory.display().to_string() } else { "PATH".into() };
    Err(plan.make_line_error(program.line, format_args!("the program {name:?} was not found in {location}")))
}

/// The words that a shell does not look up as a program, or that make it act after its last command.
const SHELL_WORDS: &[&str] = &[
    ".", "alias", "break", "case", "command", "continue", "do", "done", "echo", "elif", "else", "esac",
    "eval", "exec", "exit", "export", "fi", "for", "getopts", "hash", "if", "jobs", "kill", "local",
    "printf", "read", "readonly", "return", "set", "shift", "source", "then", "time", "times", "trap",
    "type", "ulimit", "umask", "unset", "until", "wait", "while",
];

/// Makes the shell replace itself by its last command if that changes nothing else, so that the program is the only
/// process and can be snapshotted. That holds for `A=1 program args`, also after `cd directory &&`.
pub fn insert_exec(command: &str) -> String {
    let (prefix, last) = match command.split_once("&&") {
        Some((first, last)) if first.trim_start().starts_with("cd ") => (&command[..first.len() + 2], last),
        _ => ("", command),
    };
    let has_operator = |text: &str| text.trim().contains(|c| ";&|()`\n\\#".contains(c));
    if has_operator(prefix.trim_end_matches('&')) || has_operator(last) {
        return command.to_owned();
    }
    let mut rest = last.trim_start();
    loop {
        let (word, remainder) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let is_assignment = word.split_once('=').is_some_and(|(name, _)| is_plain_word(name));
        if is_assignment && !word.contains(['"', '\'', '{']) {
            rest = remainder.trim_start();
        } else if is_plain_word(word) && word != "cd" && !SHELL_WORDS.contains(&word) {
            return format!("{}exec {rest}", &command[..command.len() - rest.len()]);
        } else {
            return command.to_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_simple_last_command_replaces_the_shell() {
        for (command, expected) in [
            ("php worker.php 'a b'", "exec php worker.php 'a b'"),
            ("A=$B/c D=1 node w.js > log", "A=$B/c D=1 exec node w.js > log"),
            ("cd app && php artisan", "cd app && exec php artisan"),
        ] {
            assert_eq!(insert_exec(command), expected);
        }
        for command in
            ["a; b", "a | b", "exit 1", "A='x y' php", "! php", "a && b", "cd a && b && c", "A=1", "$RUN x"]
        {
            assert_eq!(insert_exec(command), command);
        }
    }
}
