//! JSON into Lua values.

use super::{ESCAPES, Options};
use crate::float;
use crate::limits::MAX_SCRIPT_NESTING;
use crate::lua::native::{Exit, Outcome, within_limit};
use crate::lua::sandbox::JSON_ARRAY_MARKER;
use crate::lua::stack::{REGISTRY, Stack};

pub fn decode(lua: &Stack, options: Options) -> Outcome<i32> {
    let text = lua.check_bytes(1)?;
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(Exit::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder { lua, options, text, index: 0, token_start: 0, unescaped: Vec::new() };
    let first = decoder.next();
    decoder.value(first, 0)?;
    decoder.expect(Token::End, "the end")?;
    Ok(1)
}

/// Reading a string, number, boolean or null also pushes it.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    ObjectStart,
    ObjectEnd,
    ArrayStart,
    ArrayEnd,
    String,
    Number,
    Boolean,
    Null,
    Colon,
    Comma,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Token::ObjectStart => "T_OBJ_BEGIN",
            Token::ObjectEnd => "T_OBJ_END",
            Token::ArrayStart => "T_ARR_BEGIN",
            Token::ArrayEnd => "T_ARR_END",
            Token::String => "T_STRING",
            Token::Number => "T_NUMBER",
            Token::Boolean => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::Colon => "T_COLON",
            Token::Comma => "T_COMMA",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        }
    }
}

struct Decoder<'a> {
    lua: &'a Stack,
    options: Options,
    text: &'a [u8],
    index: usize,
    /// What an error points at.
    token_start: usize,
    unescaped: Vec<u8>,
}

impl Decoder<'_> {
    fn value(&mut self, token: Token, depth: i32) -> Outcome {
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => Ok(()),
            Token::ObjectStart | Token::ArrayStart => self.table(token == Token::ArrayStart, depth + 1),
            _ => Err(self.unexpected(token, "value")),
        }
    }

    fn table(&mut self, is_array: bool, depth: i32) -> Outcome {
        let lua = self.lua;
        if depth > self.options.decode_depth.min(MAX_SCRIPT_NESTING as i32) || !lua.reserve(4) {
            let index = self.index;
            return Err(Exit::message(format!(
                "Found too many nested data structures ({depth}) at character {index}"
            )));
        }
        // The table grows as Redis's does, so that `pairs` and `encode` meet its keys in the same order.
        lua.push_table(0, 0);
        if is_array && self.options.mark_arrays {
            lua.push_item(REGISTRY, JSON_ARRAY_MARKER);
            lua.set_metatable(-2);
        }
        let (end, after_item) = if is_array {
            (Token::ArrayEnd, "comma or array end")
        } else {
            (Token::ObjectEnd, "comma or object end")
        };
        let (mut token, mut len) = (self.next(), 0);
        while len > 0 || token != end {
            len += 1;
            if !is_array {
                if token != Token::String {
                    return Err(self.unexpected(token, "object key string"));
                }
                self.expect(Token::Colon, "colon")?;
                token = self.next();
            }
            self.value(token, depth)?;
            if is_array {
                lua.set_item(-2, len)
            } else {
                lua.set(-3)
            }
            within_limit(lua.memory())?;
            match self.next() {
                Token::Comma => token = self.next(),
                other if other == end => break,
                other => return Err(self.unexpected(other, after_item)),
            }
        }
        Ok(())
    }

    fn expect(&mut self, expected: Token, description: &str) -> Outcome {
        let token = self.next();
        if token == expected { Ok(()) } else { Err(self.unexpected(token, description)) }
    }

    fn unexpected(&self, token: Token, expected: &str) -> Exit {
        Exit::message(format!(
            "Expected {expected} but found {} at character {}",
            token.name(),
            self.token_start + 1
        ))
    }

    fn next(&mut self) -> Token {
        while matches!(self.text.get(self.index), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.index += 1;
        }
        self.token_start = self.index;
        let rest = &self.text[self.index..];
        let (token, len) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectStart, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayStart, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                self.lua.push_bool(rest[0] == b't');
                (Token::Boolean, if rest[0] == b't' { 4 } else { 5 })
            }
            [b'n', b'u', b'l', b'l', ..] => {
                self.lua.push_null();
                (Token::Null, 4)
            }
            _ => self.number(rest),
        };
        self.index += len;
        token
    }

    fn number(&self, text: &[u8]) -> (Token, usize) {
        let looks_valid = matches!(text[0], b'-' | b'0'..=b'9');
        let beyond_json = match text.strip_prefix(b"-").unwrap_or(text) {
            [b'0', b'x' | b'X' | b'0'..=b'9', ..] => true,
            [b'i' | b'I', b'n' | b'N', b'f' | b'F', ..] | [b'n' | b'N', b'a' | b'A', b'n' | b'N', ..] => true,
            _ => text[0] == b'+',
        };
        let allowed = if beyond_json { self.options.decode_invalid_numbers } else { looks_valid };
        if !allowed {
            return (Token::Invalid(if looks_valid { "invalid number" } else { "invalid token" }), 0);
        }
        let (number, rest) = float::parse_double_prefix(text);
        if rest.len() == text.len() {
            return (Token::Invalid("invalid number"), 0);
        }
        self.lua.push_number(number);
        (Token::Number, text.len() - rest.len())
    }

    fn string(&mut self) -> Token {
        self.unescaped.clear();
        self.index += 1;
        loop {
            let rest = &self.text[self.index..];
            let plain = rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | 0)).unwrap_or(rest.len());
            let (plain, rest) = rest.split_at(plain);
            self.index += plain.len();
            if rest.starts_with(b"\"") && self.unescaped.is_empty() {
                self.lua.push_bytes(plain);
                break;
            }
            self.unescaped.extend_from_slice(plain);
            let escape = match rest {
                [b'"', ..] => {
                    self.lua.push_bytes(&self.unescaped);
                    break;
                }
                [b'\\', b'u', ..] => self.unicode_escape(rest).ok_or("invalid unicode escape code"),
                [b'\\', ..] => self.short_escape(rest).ok_or("invalid escape code"),
                _ => Err("unexpected end of string"),
            };
            match escape {
                Ok(len) => self.index += len,
                Err(problem) => {
                    self.token_start = self.index;
                    return Token::Invalid(problem);
                }
            }
        }
        self.index += 1;
        Token::String
    }

    /// Adds what the escape at the start of `text` stands for, and returns its length.
    fn short_escape(&mut self, text: &[u8]) -> Option<usize> {
        self.unescaped.push(ESCAPES.iter().find(|(letter, _)| text.get(1) == Some(letter))?.1);
        Some(2)
    }

    fn unicode_escape(&mut self, text: &[u8]) -> Option<usize> {
        let units = text.chunks_exact(6).map_while(|escape| {
            let mut digits = escape.strip_prefix(b"\\u")?.iter().map(|&digit| char::from(digit).to_digit(16));
            digits.try_fold(0, |unit, digit| Some(unit << 4 | digit? as u16))
        });
        let character = char::decode_utf16(units).next()?.ok()?;
        self.unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        Some(character.len_utf16() * 6)
    }
}
