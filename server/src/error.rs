//! Error replies. Their texts are Redis's, since clients match on them.

use std::borrow::Cow;

/// The whole text of an error reply, code included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommandError(Cow<'static, [u8]>);

pub type CommandResult<T = ()> = Result<T, CommandError>;

pub const SYNTAX: CommandError = CommandError::new("ERR syntax error");
pub const WRONG_TYPE: CommandError =
    CommandError::new("WRONGTYPE Operation against a key holding the wrong kind of value");
pub const NOT_INTEGER: CommandError = CommandError::new("ERR value is not an integer or out of range");
pub const NOT_FLOAT: CommandError = CommandError::new("ERR value is not a valid float");
pub const NOT_POSITIVE: CommandError = CommandError::new("ERR value is out of range, must be positive");
pub const NO_SUCH_KEY: CommandError = CommandError::new("ERR no such key");
pub const OVERFLOW: CommandError = CommandError::new("ERR increment or decrement would overflow");
pub const NOT_FINITE: CommandError = CommandError::new("ERR increment would produce NaN or Infinity");
pub const NO_SUCH_DB: CommandError = CommandError::new("ERR DB index is out of range");
/// For a subcommand whose arguments fit none of its forms. [`CommandError::add_request_names`] adds the names.
pub const MISUSED_SUBCOMMAND: CommandError =
    CommandError::new("ERR unknown subcommand or wrong number of arguments");

impl CommandError {
    pub const fn new(text: &'static str) -> Self {
        CommandError(Cow::Borrowed(text.as_bytes()))
    }

    /// Joins pieces that may hold a client's raw bytes.
    pub fn join(chunks: &[&[u8]]) -> Self {
        CommandError(chunks.concat().into())
    }

    /// `before`, then a client's argument as Redis echoes it, then `after`.
    pub fn with_argument(before: &str, argument: &[u8], after: &str) -> Self {
        Self::join(&[before.as_bytes(), until_nul(argument), after.as_bytes()])
    }

    pub fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    /// For a Redis feature that this server does not implement.
    pub fn not_implemented(what: &str) -> Self {
        format!("ERR redouble does not implement {what}").into()
    }

    pub fn is_not_implemented(&self) -> bool {
        self.0.starts_with(b"ERR ")
            && memchr::memmem::find(&self.0, b"redouble does not implement ").is_some()
    }

    /// Adds what a handler cannot know: the arguments of `request` that name its command, as they were typed.
    #[cold]
    pub fn add_request_names(self, request: &[&[u8]]) -> Self {
        match request {
            [parent, name, ..] if self == MISUSED_SUBCOMMAND => Self::join(&[
                self.text(),
                b" for '",
                name,
                b"'. Try ",
                &parent.to_ascii_uppercase(),
                b" HELP.",
            ]),
            _ => self,
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }
}

impl From<&'static str> for CommandError {
    fn from(text: &'static str) -> Self {
        Self::new(text)
    }
}

impl From<String> for CommandError {
    fn from(text: String) -> Self {
        CommandError(text.into_bytes().into())
    }
}

/// Redis formats errors with C strings, so an echoed argument ends at its first zero byte.
pub fn until_nul(argument: &[u8]) -> &[u8] {
    argument.split(|&byte| byte == 0).next().unwrap_or_default()
}
