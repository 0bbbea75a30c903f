//! Replies into Lua values, and a script's result into a reply.

use super::native::{Outcome, Type, truncate, within_limit};
use super::redis::push_error;
use super::stack::Stack;
use crate::error::until_nul;
use crate::float;
use crate::parse::strict_int;
use crate::reply::Reply;

/// The field that marks an error table as a command's own.
pub const COUNTED_MARK: &str = "ignore_error_stats_update";

/// Pushes the first reply in `rest`, which the engine wrote, and moves past it.
pub fn push_reply(lua: &Stack, rest: &mut &[u8]) -> Outcome {
    let end = rest.iter().position(|&byte| byte == b'\r').expect("a reply has a line");
    let (kind, line) = (rest[0], &rest[1..end]);
    *rest = &rest[end + 2..];
    let number = || strict_int(line).expect("a reply's header has a number");
    let mut payload = || {
        let (payload, after) = rest.split_at(number() as usize);
        *rest = &after[2..];
        payload
    };
    match kind {
        b'$' | b'*' if line == b"-1" => lua.push_bool(false),
        b'$' => lua.push_bytes(payload()),
        b':' => lua.push_number(number() as f64),
        b'+' => lua.push_wrapped("ok", || lua.push_bytes(line)),
        b'_' => lua.push_nil(),
        b'#' => lua.push_bool(line == b"t"),
        b',' => lua.push_wrapped("double", || lua.push_number(float::parse_double_prefix(line).0)),
        b'(' => lua.push_wrapped("big_number", || lua.push_bytes(line)),
        b'-' => {
            push_error(lua, line);
            lua.push_bytes(COUNTED_MARK.as_bytes());
            lua.push_bool(true);
            lua.set(-3);
        }
        b'=' => {
            let payload = payload();
            lua.push_wrapped("verbatim_string", || {
                lua.push_wrapped("string", || lua.push_bytes(&payload[4..]));
                lua.push_bytes(b"format");
                lua.push_bytes(&payload[..3]);
                lua.set(-3);
            });
        }
        b'%' | b'~' => {
            lua.check_stack_space(8, "reply too deep")?;
            let mut result = Ok(());
            lua.push_wrapped(if kind == b'%' { "map" } else { "set" }, || {
                lua.push_table(0, 0);
                result = (0..number()).try_for_each(|_| push_pair(lua, rest, kind == b'%'));
            });
            result?;
        }
        _ => {
            lua.check_stack_space(8, "reply too deep")?;
            lua.push_table(number() as usize, 0);
            for index in 1..=number() as i32 {
                push_reply(lua, rest)?;
                lua.set_item(-2, index);
            }
        }
    }
    within_limit(lua.memory())
}

/// Adds a map's entry or a set's member to the table on top.
fn push_pair(lua: &Stack, rest: &mut &[u8], has_value: bool) -> Outcome {
    let top = lua.top();
    let pushed = push_reply(lua, rest).and_then(|()| match has_value {
        true => push_reply(lua, rest),
        false => {
            lua.push_bool(true);
            Ok(())
        }
    });
    if pushed.is_ok() && !lua.is_absent(top + 1) {
        lua.set(top);
    }
    lua.set_top(top);
    pushed
}

/// The fields that give a table a meaning other than an array, in the order in which Redis tries them.
pub const SPECIAL_FIELDS: [(&str, Type); 7] = [
    ("err", Type::String),
    ("ok", Type::String),
    ("double", Type::Number),
    ("big_number", Type::String),
    ("verbatim_string", Type::Table),
    ("map", Type::Table),
    ("set", Type::Table),
];

/// Writes a script's result.
pub struct ResultWriter<'a> {
    pub lua: &'a Stack,
    pub out: &'a mut Reply,
    /// Where the names of `SPECIAL_FIELDS` lie on the stack, which saves hashing them for each table.
    pub field_names: i32,
    pub script_resp3: bool,
    /// How much deeper tables may nest. Once a table is too deep all later ones are, since a table that
    /// holds itself twice would otherwise never end.
    pub depth_limit: usize,
    /// The length of `out` before the result.
    pub start: usize,
}

impl ResultWriter<'_> {
    /// Writes the value at the positive index `at`.
    pub fn write(&mut self, index: i32, depth: usize) -> Outcome {
        let (lua, out) = (self.lua, &mut *self.out);
        match lua.kind(index) {
            Type::String => out.bulk(lua.bytes(index).unwrap_or_default()),
            Type::Number => out.int(truncate(lua.number(index))),
            Type::Boolean if self.script_resp3 && out.resp3 => {
                out.raw(if lua.truthy(index) { b"#t\r\n" } else { b"#f\r\n" })
            }
            Type::Boolean if self.script_resp3 || lua.truthy(index) => out.flag(lua.truthy(index)),
            Type::Table if depth >= self.depth_limit || !lua.reserve(8) => {
                self.depth_limit = 0;
                out.error("ERR reached lua stack limit");
            }
            Type::Table => {
                let top = lua.top();
                self.table(index, depth + 1)?;
                lua.set_top(top);
            }
            _ => out.null(),
        }
        within_limit(self.out.len() - self.start)
    }

    fn table(&mut self, table: i32, depth: usize) -> Outcome {
        let (lua, start) = (self.lua, self.out.len());
        let value = lua.top() + 1;
        for (name_index, (name, kind)) in (self.field_names..).zip(SPECIAL_FIELDS) {
            lua.push_copy(name_index);
            lua.get(table);
            if lua.kind(value) == kind && self.special(name, value, depth)? {
                return Ok(());
            }
            lua.set_top(value - 1);
        }
        let mut len = 0;
        loop {
            lua.push_item(table, len + 1);
            if lua.kind(value) == Type::Nil {
                break;
            }
            self.write(value, depth)?;
            lua.pop(1);
            len += 1;
        }
        self.out.prefix(start, |out| out.array(len as usize));
        Ok(())
    }

    /// Returns false if the field turns out not to be well formed.
    fn special(&mut self, name: &str, value: i32, depth: usize) -> Outcome<bool> {
        let (lua, out) = (self.lua, &mut *self.out);
        let text = |index| lua.bytes(index).unwrap_or_default();
        match name {
            "err" => out.error(until_nul(text(value))),
            "ok" => out.status(until_nul(text(value))),
            "double" => out.double(lua.number(value)),
            "big_number" => {
                let one_line =
                    text(value).iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte });
                let digits: Vec<u8> = one_line.collect();
                if out.resp3 { out.raw(&[b"(", &digits[..], b"\r\n"].concat()) } else { out.bulk(digits) }
            }
            "verbatim_string" => {
                if ["format", "string"].iter().any(|field| lua.push_field(value, field) != Type::String) {
                    return Ok(false);
                }
                out.verbatim(text(-1));
                if out.resp3 {
                    let format = out.len() - text(-1).len() - "txt:\r\n".len();
                    out.bytes[format..][..3].copy_from_slice(&[until_nul(text(-2)), b"   "].concat()[..3]);
                }
            }
            _ => {
                let (start, mut len) = (out.len(), 0);
                lua.for_each_pair(value, |key, value| {
                    len += 1;
                    self.write(key, depth)?;
                    if name == "map" { self.write(value, depth) } else { Ok(()) }
                })?;
                self.out.prefix(start, |out| if name == "map" { out.map(len) } else { out.set(len) });
            }
        }
        Ok(true)
    }
}
