//! Lua values into JSON.

use std::io::Write;

use super::{InvalidNumbers, Options};
use crate::float;
use crate::limits::MAX_SCRIPT_NESTING;
use crate::lua::native::{Exit, Outcome, Type, within_limit};
use crate::lua::stack::Stack;

pub fn encode(lua: &Stack, options: Options, out: &mut Vec<u8>) -> Outcome<i32> {
    out.clear();
    Encoder { lua, options, out }.value(1, 0)?;
    lua.push_bytes(out);
    Ok(1)
}

fn make_encode_error(kind: Type, reason: &str) -> Exit {
    Exit::message(format!("Cannot serialise {}: {reason}", kind.name()))
}

struct Encoder<'a> {
    lua: &'a Stack,
    options: Options,
    out: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, index: i32, depth: i32) -> Outcome {
        match self.lua.kind(index) {
            Type::String => self.string(index),
            Type::Number => self.number(index)?,
            Type::Boolean if self.lua.truthy(index) => self.out.extend_from_slice(b"true"),
            Type::Boolean => self.out.extend_from_slice(b"false"),
            Type::Nil | Type::Null => self.out.extend_from_slice(b"null"),
            Type::Table => self.table(index, depth + 1)?,
            other => return Err(make_encode_error(other, "type not supported")),
        }
        within_limit(self.out.len())
    }

    fn string(&mut self, index: i32) {
        let mut rest = self.lua.bytes(index).unwrap_or_default();
        self.out.push(b'"');
        while let Some(index) =
            rest.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'/' | b'\\' | 0x7f))
        {
            self.out.extend_from_slice(&rest[..index]);
            match super::ESCAPES.iter().find(|(_, byte)| *byte == rest[index]) {
                Some(&(letter, _)) => self.out.extend_from_slice(&[b'\\', letter]),
                None => write!(self.out, "\\u{:04x}", rest[index]).expect("writing to memory"),
            }
            rest = &rest[index + 1..];
        }
        self.out.extend_from_slice(rest);
        self.out.push(b'"');
    }

    fn number(&mut self, index: i32) -> Outcome {
        let number = self.lua.number(index);
        match self.options.encode_invalid_numbers {
            None if !number.is_finite() => {
                return Err(make_encode_error(Type::Number, "must not be NaN or Inf"));
            }
            Some(InvalidNumbers::Null) if !number.is_finite() => self.out.extend_from_slice(b"null"),
            _ if number.is_nan() => self.out.extend_from_slice(b"nan"),
            _ => float::write_general(self.out, number, self.options.precision as usize),
        }
        Ok(())
    }

    fn table(&mut self, table: i32, depth: i32) -> Outcome {
        let lua = self.lua;
        if depth > self.options.encode_depth.min(MAX_SCRIPT_NESTING as i32) || !lua.reserve(4) {
            return Err(Exit::message(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let Some(len) = self.array_len(table)? else { return self.object(table, depth) };
        self.out.push(b'[');
        for index in 1..=len {
            if index > 1 {
                self.out.push(b',');
            }
            lua.push_item(table, index);
            self.value(lua.top(), depth)?;
            lua.pop(1);
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, table: i32, depth: i32) -> Outcome {
        let (lua, start) = (self.lua, self.out.len());
        self.out.push(b'{');
        lua.for_each_pair(table, |key, value| {
            if self.out.len() > start + 1 {
                self.out.push(b',');
            }
            match lua.kind(key) {
                Type::String => self.string(key),
                Type::Number => {
                    self.out.push(b'"');
                    self.number(key)?;
                    self.out.push(b'"');
                }
                other => return Err(make_encode_error(other, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(value, depth)
        })?;
        self.out.push(b'}');
        Ok(())
    }

    /// The table's length, if it is to be written as an array.
    fn array_len(&self, table: i32) -> Outcome<Option<i32>> {
        let (lua, options) = (self.lua, self.options);
        if lua.push_metafield(table, "__is_cjson_array") {
            let marked = lua.truthy(-1);
            lua.pop(1);
            if marked {
                return Ok(Some(lua.len(table) as i32));
            }
        }
        let (mut len, mut items) = (0, 0i64);
        let all_indexes = lua.for_each_pair(table, |key, _| {
            let index = if lua.kind(key) == Type::Number { lua.number(key) } else { 0.0 };
            (len, items) = (len.max(index as i32), items + 1);
            if index >= 1.0 && f64::from(index as i32) == index { Ok(()) } else { Err(()) }
        });
        let sparse = options.sparse_ratio > 0
            && i64::from(len) > items * i64::from(options.sparse_ratio)
            && len > options.sparse_safe;
        match all_indexes {
            Ok(()) if sparse && !options.sparse_as_object => {
                Err(make_encode_error(Type::Table, "excessively sparse array"))
            }
            Ok(()) if !sparse && len > 0 => Ok(Some(len)),
            _ => Ok(None),
        }
    }
}
