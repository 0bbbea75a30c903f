//! What the tokens of a SQL text say about it. Whether it wrote is decided from the server's response, with this as
//! the conservative fallback.

use redouble_sim::report::StepKind;
use redouble_sim::report::text::format_excerpt;
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

use super::{Row, format_value};
use crate::backend::redact::{PLACEHOLDER, mentions_credential};
use crate::backend::{Dialect, RequestSummary};
use crate::pattern::mask_variable_parts;

/// Longer texts are not tokenized, and count as writes.
const MAX_TOKENIZED_BYTES: usize = 1024 * 1024;
const MAX_KEPT_BYTES: usize = 2000;

/// Keywords that can precede a parenthesis, and built-in functions that cannot write.
const PURE_WORDS: &str = "all and any as between by case distinct else exists filter from having in index is join key \
    lateral like limit not on or over partition row select set some then union using value values when where with \
    abs avg cast ceil char char_length coalesce concat concat_ws convert count database date date_add date_format \
    date_sub decimal extract floor found_rows greatest group_concat if ifnull json_extract json_unquote \
    last_insert_id least length lower max min mod nullif replace round row_count row_number substring sum trim upper \
    version";
/// Functions that change state outside tables, which no probe sees.
const SIDE_EFFECT_WORDS: &[&str] = &[
    "get_lock",
    "release_lock",
    "release_all_locks",
    "advisory_",
    "pg_notify",
    "nextval",
    "setval",
    "dblink",
];
const MYSQL_REAL_CLOCK_FUNCTIONS: &str = "sysdate sleep";
const POSTGRES_CLOCK_FUNCTIONS: &str = "now clock_timestamp statement_timestamp transaction_timestamp timeofday age pg_sleep pg_sleep_for pg_sleep_until";
const POSTGRES_CLOCK_KEYWORDS: &str = "current_timestamp current_date current_time localtimestamp localtime";
const POSTGRES_CLOCK_LITERALS: &str = "now today tomorrow yesterday";

fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// A regular expression, in PostgreSQL's syntax, for source code that reads its clock.
pub fn format_postgres_clock_pattern() -> String {
    let [functions, keywords] =
        [POSTGRES_CLOCK_FUNCTIONS, POSTGRES_CLOCK_KEYWORDS].map(|list| list.replace(' ', "|"));
    format!(r"\m({functions})\s*\(|\m({keywords})\M|'now'")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    /// Concerns only its own session, so it is not scheduled.
    SessionSetup,
    /// Starts or ends a transaction, or prepares or locks something.
    Control,
    /// Reads or changes rows. Its response, or a probe, says whether it wrote.
    Data,
    /// DDL, or anything unknown. It counts as a write.
    #[default]
    Other,
}

/// One or more statements that are sent together.
#[derive(Clone, Debug, Default)]
pub struct Statement {
    /// The start of the text, without credentials.
    text: String,
    /// The highest category among the statements.
    pub category: Category,
    /// The category of the last statement.
    pub last_category: Category,
    /// The first word, in lower case.
    pub verb: String,
    /// The second word, such as the database of USE.
    pub object: String,
    pub has_credential: bool,
    /// Whether it can write while its response reports no changed row, through a function, a CTE or RETURNING.
    pub may_hide_write: bool,
    pub may_end_transaction: bool,
    pub calls_side_effect_function: bool,
    /// Whether it reads what the previous statement left: ROW_COUNT(), FOUND_ROWS() or warnings.
    pub reads_diagnostics: bool,
    /// Whether it leaves a row count for FOUND_ROWS().
    pub calculates_found_rows: bool,
    /// The first function or object through which it reads a clock that the gate cannot move.
    pub real_clock_source: Option<String>,
}

impl Statement {
    /// A request with no SQL text, shown as `description`.
    pub fn describe_unknown(description: &str) -> Self {
        Statement {
            text: description.into(),
            may_hide_write: true,
            may_end_transaction: true,
            ..Statement::default()
        }
    }

    /// `clock_objects` names the database's own functions and views that read its clock.
    pub fn analyze(sql: &[u8], dialect: Dialect, clock_objects: &[String]) -> Self {
        let source = String::from_utf8_lossy(sql);
        let has_credential = mentions_credential(&source);
        let tokens = tokenize(&source, dialect);
        let text = match &tokens {
            _ if !has_credential => format_excerpt(sql, MAX_KEPT_BYTES),
            Some(tokens) => {
                format_excerpt(String::from_iter(tokens.iter().map(redact_token)).as_bytes(), MAX_KEPT_BYTES)
            }
            None => format!(
                "{} {PLACEHOLDER}",
                format_excerpt(split_words(&source).next().unwrap_or_default().as_bytes(), 20)
            ),
        };
        let Some(tokens) = tokens.filter(|tokens| !tokens.iter().any(is_executable_comment)) else {
            let real_clock_source = find_clock_word(&source, dialect, clock_objects);
            return Statement { has_credential, real_clock_source, ..Statement::describe_unknown(&text) };
        };
        let mut statement =
            Statement { text, has_credential, category: Category::SessionSetup, ..Statement::default() };
        let tokens: Vec<&Token> =
            tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
        for tokens in tokens.split(|token| **token == Token::SemiColon).filter(|tokens| !tokens.is_empty()) {
            statement.add_statement(tokens, dialect, clock_objects);
        }
        statement
    }

    fn add_statement(&mut self, tokens: &[&Token], dialect: Dialect, clock_objects: &[String]) {
        let get_word = |token: &&Token| {
            if let Token::Word(word) = token { word.value.to_lowercase() } else { String::new() }
        };
        let words: Vec<String> = tokens.iter().map(get_word).collect();
        let has_any = |list: &str| words.iter().any(|word| is_listed(list, word));
        let is_call =
            |index: usize| tokens.get(index + 1) == Some(&&Token::LParen) && !words[index].is_empty();
        let mut called =
            (0..words.len()).filter(|&index| is_call(index) && (index == 0 || words[index - 1] != "into"));
        let calls_unknown_function = called.any(|index| !is_listed(PURE_WORDS, &words[index]));
        let verb = words.iter().find(|word| !word.is_empty()).map_or("", String::as_str);
        self.last_category = match verb {
            "set" if has_any("global persist persist_only password") => Category::Other,
            "set" if calls_unknown_function || has_any("select statement") => Category::Data,
            "set" if has_any("constraints") => Category::Control,
            "set" | "use" | "show" | "deallocate" | "discard" => Category::SessionSetup,
            _ if is_listed("begin start commit end rollback abort savepoint release lock unlock", verb) => {
                // `BEGIN NOT ATOMIC` starts a compound statement.
                if has_any("atomic") { Category::Other } else { Category::Control }
            }
            "prepare" | "declare" | "close" | "listen" | "unlisten" | "reset" => Category::Control,
            "call" | "do" if dialect == Dialect::MySql => Category::Data,
            _ if is_listed(
                "select with values table insert update delete replace merge execute fetch explain describe desc",
                verb,
            ) =>
            {
                Category::Data
            }
            _ => Category::Other,
        };
        // Several statements in one request are always scheduled.
        let minimum = if self.verb.is_empty() { Category::SessionSetup } else { Category::Control };
        self.category = self.category.max(self.last_category).max(minimum);
        if self.verb.is_empty() {
            self.verb = verb.into();
            self.object =
                if let Some(Token::Word(word)) = tokens.get(1) { word.value.clone() } else { String::new() };
        }
        self.may_hide_write |= calls_unknown_function
            || is_listed("call execute fetch", verb)
            || has_any("returning statement")
            || (is_listed("with explain", verb) && has_any("insert update delete merge"));
        self.may_end_transaction |=
            is_listed("begin start commit end lock unlock call", verb) || has_any("autocommit");
        self.calls_side_effect_function |= (0..words.len())
            .any(|index| is_call(index) && SIDE_EFFECT_WORDS.iter().any(|part| words[index].contains(part)));
        self.reads_diagnostics |= verb == "get"
            || has_any("@@warning_count @@error_count")
            || (0..words.len())
                .any(|index| is_call(index) && is_listed("row_count found_rows", &words[index]));
        self.calculates_found_rows |= has_any("sql_calc_found_rows");

        let find_clock_source = |(index, token): (usize, &&Token)| {
            let word = &words[index];
            let is_clock = match (dialect, token) {
                (Dialect::MySql, _) => is_call(index) && is_listed(MYSQL_REAL_CLOCK_FUNCTIONS, word),
                (_, Token::DollarQuotedString(_) | Token::SingleQuotedString(_)) if verb == "do" => {
                    return find_clock_word(&token.to_string(), dialect, clock_objects);
                }
                (_, Token::SingleQuotedString(text)) => {
                    return is_listed(POSTGRES_CLOCK_LITERALS, &text.to_lowercase())
                        .then(|| token.to_string());
                }
                _ => {
                    (is_call(index) && is_listed(POSTGRES_CLOCK_FUNCTIONS, word))
                        || is_listed(POSTGRES_CLOCK_KEYWORDS, word)
                        || clock_objects.contains(word)
                }
            };
            is_clock.then(|| word.clone())
        };
        if self.real_clock_source.is_none() && !is_listed("create alter drop", verb) {
            self.real_clock_source = tokens.iter().enumerate().find_map(find_clock_source);
        }
    }

    /// Whether it can pass without the scheduler. Inside a transaction, `SET autocommit` may commit.
    pub fn is_session_setup(&self, is_in_transaction: bool) -> bool {
        self.category == Category::SessionSetup && !(is_in_transaction && self.may_end_transaction)
    }

    pub fn summarize_request(&self, parameters: &Row) -> RequestSummary {
        let mut text = format_excerpt(self.text.trim().as_bytes(), 200);
        if !parameters.is_empty() {
            let format_parameter = |value: &Option<String>| {
                if self.has_credential { PLACEHOLDER.into() } else { format_value(value.as_deref(), 40) }
            };
            let values = Vec::from_iter(parameters.iter().take(50).map(format_parameter)).join(", ");
            text += &format!(" [{}]", format_excerpt(values.as_bytes(), 100));
        }
        RequestSummary { kind: StepKind::Sql, text, pattern: mask_variable_parts(self.text.as_bytes()) }
    }

    /// The uncontrolled reason, if the statement reads the real clock.
    pub fn explain_real_clock(&self, service_name: &str, dialect: Dialect) -> Option<String> {
        let source = format_excerpt(self.real_clock_source.as_ref()?.as_bytes(), 64);
        let remedy = if dialect == Dialect::MySql {
            "use NOW(), or sleep in the worker"
        } else {
            "pass the worker's time as a parameter"
        };
        Some(format!(
            "a statement uses the clock of {service_name} through {source}, which cannot be moved; {remedy}"
        ))
    }
}

fn tokenize(source: &str, dialect: Dialect) -> Option<Vec<Token>> {
    let sql_dialect: &dyn sqlparser::dialect::Dialect =
        if dialect == Dialect::MySql { &MySqlDialect {} } else { &PostgreSqlDialect {} };
    if source.len() > MAX_TOKENIZED_BYTES {
        return None;
    }
    Tokenizer::new(sql_dialect, source).with_unescape(false).tokenize().ok()
}

/// MySQL runs the text of `/*! ... */`, and MariaDB also that of `/*M! ... */`.
fn is_executable_comment(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('!') || text.starts_with("M!"))
}

/// Replaces every literal but a number, and every comment.
fn redact_token(token: &Token) -> String {
    let text = token.to_string();
    match token {
        Token::Whitespace(_) => " ".into(),
        Token::Word(_) | Token::Placeholder(_) => text,
        _ if text.contains(['\'', '"', '$']) => format!("'{PLACEHOLDER}'"),
        _ => text,
    }
}

fn split_words(source: &str) -> impl Iterator<Item = &str> {
    source.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The fallback for text with no tokens: any mention of a clock counts.
fn find_clock_word(source: &str, dialect: Dialect, clock_objects: &[String]) -> Option<String> {
    let lists: &[&str] = match dialect {
        Dialect::MySql => &[MYSQL_REAL_CLOCK_FUNCTIONS],
        _ => &[POSTGRES_CLOCK_FUNCTIONS, POSTGRES_CLOCK_KEYWORDS],
    };
    let clock_words =
        lists.iter().flat_map(|list| list.split(' ')).chain(clock_objects.iter().map(String::as_str));
    let clock_words: std::collections::HashSet<&str> = clock_words.collect();
    split_words(&source.to_lowercase()).find(|word| clock_words.contains(word)).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn analyze(sql: &str, dialect: Dialect) -> Statement {
        Statement::analyze(sql.as_bytes(), dialect, &["lease_view".into()])
    }

    #[test]
    fn only_session_setup_bypasses_the_scheduler() {
        for (sql, expected) in [
            ("SET NAMES utf8mb4, sql_mode = CONCAT(@@sql_mode, ';');", true),
            ("/* tag */ use shop", true),
            ("SET STATEMENT max_statement_time = 1 FOR UPDATE t SET a = 1", false),
            ("SET @a = (SELECT a FROM t)", false),
            ("SET @a = take_unit()", false),
            ("SET GLOBAL read_only = 1", false),
            ("SET a = 1; DELETE FROM t", false),
            ("/*M!100000 DELETE FROM t */", false),
            ("/*!50000 DELETE FROM t */", false),
            ("SET @a = 'unterminated", false),
        ] {
            assert_eq!(analyze(sql, Dialect::MySql).is_session_setup(false), expected, "{sql}");
        }
        assert!(!analyze("SET autocommit = 1", Dialect::MySql).is_session_setup(true));
    }

    #[test]
    fn reads_of_the_real_clock_are_found() {
        for (dialect, sql, expected) in [
            (Dialect::MySql, "SELECT NOW(), 'sysdate()', sleep", None),
            (Dialect::MySql, "SELECT SYSDATE (3)", Some("sysdate")),
            (Dialect::Postgres, "SELECT age, 'now()' FROM t -- now()", None),
            (Dialect::Postgres, "CREATE TABLE t (a timestamp DEFAULT now())", None),
            (Dialect::Postgres, "UPDATE t SET a = pg_catalog.NOW()", Some("now")),
            (Dialect::Postgres, "SELECT CURRENT_TIMESTAMP", Some("current_timestamp")),
            (Dialect::Postgres, "SELECT 'now'::timestamp", Some("'now'")),
            (Dialect::Postgres, "SELECT * FROM lease_view", Some("lease_view")),
            (Dialect::Postgres, "DO $$ BEGIN PERFORM clock_timestamp(); END $$", Some("clock_timestamp")),
        ] {
            assert_eq!(analyze(sql, dialect).real_clock_source.as_deref(), expected, "{sql}");
        }
    }

    #[test]
    fn credentials_are_redacted() {
        for (dialect, sql) in [
            (Dialect::MySql, "CREATE USER app IDENTIFIED BY 'hunter'"),
            (Dialect::MySql, "SET PASSWORD = PASSWORD(\"hunter\")"),
            (Dialect::MySql, "INSERT INTO users (name, password_hash) VALUES (?, 'it\\'s hunter')"),
            (Dialect::MySql, "ALTER USER app IDENTIFIED BY 'hunter"),
            (Dialect::Postgres, "ALTER ROLE app PASSWORD $x$hunter$x$ -- hunter"),
            (Dialect::Postgres, "ALTER ROLE app PASSWORD E'hunter'"),
            (Dialect::Postgres, "SELECT dblink_connect('postgres://app:hunter@db')"),
        ] {
            let summary = analyze(sql, dialect).summarize_request(&vec![Some("hunter".into())]);
            assert!(
                !format!("{summary:?}").contains("hunter") && summary.text.starts_with(&sql[..3]),
                "{summary:?}"
            );
        }
    }
}
