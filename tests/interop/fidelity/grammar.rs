//! Turns commands.txt into proptest strategies.
//!
//! `(a|b)` is one of its choices, `[a|b]` is one or nothing, and `{a|b}` is one to three of them.
//! `$name` is a word from the list of that name. Words may be quoted as for redis-cli.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::Union;

use super::conversation::split_args;

pub type Args = Vec<Vec<u8>>;
type Lists = BTreeMap<&'static str, Vec<&'static str>>;

/// The values that a mutated command may have in place of one argument.
const INVALID_ARGUMENTS: &str = "$odd $oddfloat $key $text $n";

/// Splits off a word, which may be quoted, or else one sign of `signs`.
fn token(text: &mut &'static str, signs: &str) -> Option<&'static str> {
    *text = text.trim_start();
    let mut escaped = false;
    let closes = |letter| {
        !std::mem::replace(&mut escaped, false)
            && (letter == '"' || {
                escaped = letter == '\\';
                false
            })
    };
    let len = match text.chars().next()? {
        '"' => text[1..].find(closes).expect("a closing quote") + 2,
        sign if signs.contains(sign) => 1,
        _ => text.find(|letter| letter == ' ' || signs.contains(letter)).unwrap_or(text.len()),
    };
    let arg;
    (arg, *text) = text.split_at(len);
    Some(arg)
}

fn word(token: &'static str, lists: &Lists) -> BoxedStrategy<Args> {
    match lists.get(token) {
        Some(list) => Union::new(list.iter().map(|item| word(item, lists))).boxed(),
        None => Just(split_args(token)).boxed(),
    }
}

/// Reads choices up to the closing bracket, or the end of the line.
fn choices(text: &mut &'static str, lists: &Lists) -> BoxedStrategy<Args> {
    let mut all: Vec<Vec<BoxedStrategy<Args>>> = vec![vec![]];
    loop {
        let part = match token(text, "()[]{}|") {
            None | Some(")" | "]" | "}") => break,
            Some("|") => {
                all.push(vec![]);
                continue;
            }
            Some("(") => choices(text, lists),
            Some("[") => {
                prop::option::weighted(0.4, choices(text, lists)).prop_map(Option::unwrap_or_default).boxed()
            }
            Some("{") => {
                prop::collection::vec(choices(text, lists), 1..=3).prop_map(|parts| parts.concat()).boxed()
            }
            Some(token) => word(token, lists),
        };
        all.last_mut().unwrap().push(part);
    }
    Union::new(all.into_iter().map(|parts| parts.prop_map(|parts| parts.concat()))).boxed()
}

/// Drops, adds, replaces, repeats or swaps an argument, or cuts the command short.
fn mutate_command(
    command: BoxedStrategy<Args>,
    invalid_argument: BoxedStrategy<Args>,
) -> impl Strategy<Value = Args> {
    (command, invalid_argument, any::<[Index; 2]>(), 0..6).prop_map(
        |(mut args, invalid_argument, [position, other], how)| {
            let (len, invalid_argument) = (args.len(), invalid_argument.concat());
            let pick = |index: Index| 1 + index.index(len - 1);
            match how {
                _ if len == 1 => args.push(invalid_argument),
                0 => drop(args.remove(pick(position))),
                1 => args.insert(1 + position.index(len), invalid_argument),
                2 => args[pick(position)] = invalid_argument,
                3 => args.extend_from_within(pick(position)..),
                4 => args.swap(pick(position), pick(other)),
                _ => args.truncate(pick(position)),
            }
            args
        },
    )
}

/// A strategy for each family of commands.
pub fn families() -> BTreeMap<&'static str, BoxedStrategy<Args>> {
    let (mut lists, mut lines, mut family) = (Lists::new(), BTreeMap::<_, Vec<_>>::new(), "");
    for line in include_str!("commands.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if let Some((name, mut items)) = line.split_once(" = ").filter(|_| line.starts_with('$')) {
            lists.insert(name, std::iter::from_fn(|| token(&mut items, "")).collect());
        } else if line.starts_with('[') {
            family = line.trim_matches(['[', ']']);
        } else {
            lines.entry(family).or_default().push(line);
        }
    }
    let invalid_argument = Union::new(INVALID_ARGUMENTS.split(' ').map(|name| word(name, &lists))).boxed();
    let strategy = |line: &'static str| {
        let command = choices(&mut line.trim_start_matches('!'), &lists);
        if line.starts_with('!') {
            command
        } else {
            prop_oneof![7 => command.clone(), 1 => mutate_command(command, invalid_argument.clone())].boxed()
        }
    };
    let any_of = |lines: Vec<_>| Union::new(lines.into_iter().map(strategy)).boxed();
    lines.into_iter().map(|(family, lines)| (family, any_of(lines))).collect()
}
