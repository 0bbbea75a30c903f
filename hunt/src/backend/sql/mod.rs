//! The MySQL and PostgreSQL wire protocols, and what they share.

mod mysql;
mod postgres;
mod statement;

use redouble_sim::report::text::format_excerpt;

use super::redact::{PLACEHOLDER, mentions_credential};
use super::{Dialect, ResponseSummary};
pub(super) use mysql::{MySql, format_set_timestamp, is_mysql_greeting};
pub(super) use postgres::{Postgres, SSL_REQUEST, is_postgres_startup};
use statement::Statement;

/// The number of rows that a story shows.
const SHOWN_ROW_COUNT: usize = 3;

/// A logged-in database connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub dialect: Dialect,
    pub is_mariadb: bool,
    /// The connection id in MySQL, or the process id in PostgreSQL.
    pub id: u64,
    pub user: String,
    /// Empty if none is selected.
    pub database: String,
    /// The virtual time of the latest scheduled statement.
    pub now_ms: Option<u64>,
    /// Whether the latest statement fails while other sessions use a database, as DROP DATABASE does.
    pub needs_exclusive_database: bool,
}

impl Session {
    fn new(dialect: Dialect) -> Self {
        Session {
            dialect,
            is_mariadb: false,
            id: 0,
            user: String::new(),
            database: String::new(),
            now_ms: None,
            needs_exclusive_database: false,
        }
    }
}

/// A request of the gate's own.
#[derive(Clone, Copy)]
pub enum Query<'a> {
    Sql(&'a str),
    /// Releases the session's locks, and resets its settings.
    Reset,
}

/// Values as text, with `None` for NULL.
pub type Row = Vec<Option<String>>;
/// The rows, or the server's error message.
pub type QueryResult = Result<Vec<Row>, String>;

/// What has been parsed of one response.
#[derive(Clone, Default)]
struct Outcome {
    /// Whether `rows` keeps all rows, and not only those to show.
    keeps_all_rows: bool,
    column_names: Vec<String>,
    rows: Vec<Row>,
    /// `None` if the response has no result set.
    row_count: Option<usize>,
    /// The description of a response with no result set.
    status: String,
    error: Option<ServerError>,
    has_written: bool,
}

#[derive(Clone)]
struct ServerError {
    /// `error`, with MySQL's error number.
    label: String,
    message: String,
}

impl Outcome {
    fn for_internal_query() -> Self {
        Outcome { keeps_all_rows: true, ..Outcome::default() }
    }

    /// A story shows only the last result set of a response.
    fn start_result_set(&mut self) {
        self.column_names.clear();
        self.rows.clear();
        self.row_count = Some(0);
    }

    fn add_row(&mut self, decode: impl FnOnce() -> Option<Row>) {
        *self.row_count.get_or_insert(0) += 1;
        if self.keeps_all_rows || self.rows.len() < SHOWN_ROW_COUNT {
            self.rows.extend(decode());
        }
    }

    fn into_query_result(self) -> QueryResult {
        self.error.map_or(Ok(self.rows), |error| Err(error.message))
    }

    fn describe(&self, statement: &Statement) -> String {
        match (&self.error, self.row_count) {
            // A message can quote the statement.
            (Some(error), _) if statement.has_credential => error.label.clone(),
            (Some(error), _) => format!("{}: {}", error.label, format_value(Some(&error.message), 100)),
            (None, None) => self.status.clone(),
            (None, Some(0)) => "no rows".into(),
            (None, Some(row_count)) => {
                let format_cell =
                    |(index, value): (usize, &Option<String>)| match self.column_names.get(index) {
                        Some(name) if mentions_credential(name) => PLACEHOLDER.into(),
                        _ if statement.has_credential => PLACEHOLDER.into(),
                        _ => format_value(value.as_deref(), 40),
                    };
                let format_row = |row: &Row| {
                    format!("({})", Vec::from_iter(row.iter().enumerate().map(format_cell)).join(", "))
                };
                let shown = format_excerpt(
                    Vec::from_iter(self.rows.iter().map(format_row)).join(" ").as_bytes(),
                    100,
                );
                if row_count == self.rows.len() {
                    shown
                } else {
                    format!("{row_count} rows {shown}").trim_end().into()
                }
            }
        }
    }

    /// Whether the statement changed state that is not in a table: a named lock, a sequence or a notification.
    fn has_side_effect(&self, statement: &Statement) -> bool {
        let is_false = |row: &Row| matches!(&row[..], [Some(value)] if value == "0" || value == "f");
        statement.calls_side_effect_function && !matches!(&self.rows[..], [row] if is_false(row))
    }
}

fn format_value(value: Option<&str>, max_bytes: usize) -> String {
    match value {
        None => "NULL".into(),
        Some(text) if mentions_credential(text) => PLACEHOLDER.into(),
        Some(text) => format_excerpt(text.as_bytes(), max_bytes),
    }
}

/// A value as text. Binary data is shortened and escaped.
fn decode_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format_excerpt(bytes, 40), String::from)
}

/// Tracks a session's transaction, so that the COMMIT of earlier writes counts as a write.
#[derive(Clone, Default)]
struct Transaction {
    is_open: bool,
    has_uncommitted_writes: bool,
}

impl Transaction {
    fn summarize_response(&mut self, outcome: &Outcome, statement: &Statement) -> ResponseSummary {
        let has_written = outcome.has_written || outcome.has_side_effect(statement);
        let may_have_committed =
            self.has_uncommitted_writes && (!self.is_open || statement.may_end_transaction);
        self.has_uncommitted_writes = self.is_open && (self.has_uncommitted_writes || has_written);
        ResponseSummary {
            text: outcome.describe(statement),
            may_have_written: has_written || may_have_committed,
            is_in_transaction: self.is_open,
        }
    }
}
