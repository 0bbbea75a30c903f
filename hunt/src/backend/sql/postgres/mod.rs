//! The PostgreSQL wire protocol.
//!
//! A request is one Query, or the messages of the extended protocol up to a Sync, a Flush, or the end of one
//! statement in a pipeline. After a statement that reads or changes rows, and in the same transaction, the gate
//! asks whether a transaction id was assigned. That reveals a write through a function, a CTE or a view.

mod login;
mod message;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;

use super::statement::{Category, Statement, format_postgres_clock_pattern};
use super::{Outcome, Query, QueryResult, Row, ServerError, Session, Transaction, decode_text};
use crate::backend::proxy::{Codec, Link, Parsed};
use crate::backend::{Dialect, ProtocolError, ResponseSummary};
use login::{Login, Progress};
pub use login::{SSL_REQUEST, is_postgres_startup};
use message::Message;

/// The name of the probe's column, statement and portal.
const PROBE_NAME: &str = "redouble_probe";
const PROBE_SQL: &str = "SELECT pg_catalog.txid_current_if_assigned() AS redouble_probe";
/// The command tags of statements that cannot change data, or that only end a transaction.
const READ_ONLY_TAGS: &str = "SELECT FETCH MOVE SHOW EXPLAIN BEGIN START COMMIT ROLLBACK SAVEPOINT RELEASE SET RESET \
    DISCARD DEALLOCATE PREPARE DECLARE CLOSE LISTEN UNLISTEN LOCK";
const ROW_COUNT_TAGS: &str = "INSERT UPDATE DELETE MERGE COPY";

/// Lists the database's own functions and views that read the clock, directly or through one another.
fn format_clock_objects_query() -> String {
    let pattern = format_postgres_clock_pattern();
    format!(
        "WITH RECURSIVE objects AS (
            SELECT lower(proname) AS name, lower(pg_get_functiondef(oid)) AS source
                FROM pg_catalog.pg_proc WHERE oid >= 16384 AND prokind IN ('f', 'p') AND probin IS NULL
            UNION ALL SELECT lower(relname), lower(pg_get_viewdef(oid))
                FROM pg_catalog.pg_class WHERE oid >= 16384 AND relkind = 'v'
        ), readers AS (
            SELECT name FROM objects WHERE source ~ $pattern${pattern}$pattern$
            UNION SELECT objects.name FROM objects JOIN readers ON strpos(source, readers.name) > 0
        ) SELECT name FROM readers"
    )
}

/// The response that one message to the server must get.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    /// ParseComplete, BindComplete or CloseComplete.
    Acknowledgement,
    Description,
    ExecutionResult,
    /// ReadyForQuery, for a Sync.
    SyncResult,
    /// Anything up to ReadyForQuery, for a Query or a FunctionCall.
    QueryResult,
}

#[derive(Clone, Copy)]
struct Pending {
    expected: Expected,
    /// Whether the gate sent the message, so that the client must not see the response.
    is_internal: bool,
}

#[derive(Clone, Default)]
struct Request {
    bytes: Vec<u8>,
    pending: Vec<Pending>,
    /// `None` if the request runs no statement.
    statement: Option<Arc<Statement>>,
    parameters: Row,
    has_probe: bool,
}

#[derive(Clone)]
struct Portal {
    statement: Arc<Statement>,
    parameters: Row,
}

#[derive(Clone, Copy, PartialEq)]
enum InternalQuery {
    ClockObjects,
    Monitor,
}

#[derive(Clone)]
pub struct Postgres {
    /// `None` after the login.
    login: Option<Login>,
    session: Session,
    clock_objects: Vec<String>,
    statements: HashMap<Vec<u8>, Arc<Statement>>,
    portals: HashMap<Vec<u8>, Portal>,
    transaction: Transaction,
    has_transaction_id: bool,
    /// Whether a statement has run since the last ReadyForQuery, so that a Sync may commit it.
    has_unsynced_statement: bool,
    /// After an error in the extended protocol, the server ignores messages up to the next Sync.
    is_skipping_to_sync: bool,
    is_copying_in: bool,
    request: Request,
    pending: VecDeque<Pending>,
    outcome: Outcome,
    /// Whether the messages of the probe's result set are arriving, in the response to a Query.
    is_in_probe_result: bool,
    /// Whether the transaction had an id after the current request's statement.
    probe_result: Option<bool>,
    internal_query: Option<InternalQuery>,
    query_result: Option<QueryResult>,
}

impl Default for Postgres {
    fn default() -> Self {
        Postgres {
            login: Some(Login::default()),
            session: Session::new(Dialect::Postgres),
            clock_objects: Vec::new(),
            statements: HashMap::new(),
            portals: HashMap::new(),
            transaction: Transaction::default(),
            has_transaction_id: false,
            has_unsynced_statement: false,
            is_skipping_to_sync: false,
            is_copying_in: false,
            request: Request::default(),
            pending: VecDeque::new(),
            outcome: Outcome::default(),
            is_in_probe_result: false,
            probe_result: None,
            internal_query: None,
            query_result: None,
        }
    }
}

impl Request {
    fn add_client_message(&mut self, bytes: &[u8], expected: Option<Expected>) {
        self.bytes.extend_from_slice(bytes);
        self.pending.extend(expected.map(|expected| Pending { expected, is_internal: false }));
    }

    /// Uses a named statement and portal, so that the client's unnamed ones survive.
    fn add_extended_probe(&mut self) {
        let name = &[PROBE_NAME.as_bytes(), b"\0"].concat();
        for (message, expected) in [
            (Message::encode(b'P', &[name, PROBE_SQL.as_bytes(), &[0; 3]]), Expected::Acknowledgement),
            (Message::encode(b'B', &[name, name, &[0; 6]]), Expected::Acknowledgement),
            (Message::encode(b'E', &[name, &[0; 4]]), Expected::ExecutionResult),
            (Message::encode(b'C', &[b"P", name]), Expected::Acknowledgement),
            (Message::encode(b'C', &[b"S", name]), Expected::Acknowledgement),
        ] {
            self.bytes.extend(message);
            self.pending.push(Pending { expected, is_internal: true });
        }
    }
}

impl Postgres {
    /// Adds a client's message to `request`. Returns whether it ends the request, or `None` if it is malformed.
    fn add_message(&mut self, message: &Message) -> Option<bool> {
        let mut body = message.read_body();
        let describe = |text| Some(Arc::new(Statement::describe_unknown(text)));
        let tag = message.get_tag();
        let expected = match tag {
            b'c' | b'f' if self.is_copying_in => {
                self.is_copying_in = false;
                self.request.statement = describe("(the data of COPY)");
                self.request.add_client_message(&message.0, None);
                return Some(
                    self.pending.front().is_some_and(|pending| pending.expected == Expected::QueryResult),
                );
            }
            // During COPY, the server ignores Sync and Flush.
            _ if self.is_copying_in => {
                self.request.add_client_message(&message.0, None);
                return Some(false);
            }
            b'Q' => {
                let sql = body.read_string()?;
                let statement = Statement::analyze(sql, Dialect::Postgres, &self.clock_objects);
                self.request.has_probe = statement.last_category == Category::Data;
                self.request.statement = Some(Arc::new(statement));
                if self.request.has_probe {
                    let query = Message::encode(b'Q', &[sql, b"\n;", PROBE_SQL.as_bytes(), b"\0"]);
                    self.request.add_client_message(&query, Some(Expected::QueryResult));
                    return Some(true);
                }
                Some(Expected::QueryResult)
            }
            b'F' => {
                self.request.statement = describe("(a function call)");
                Some(Expected::QueryResult)
            }
            b'P' => {
                let name = body.read_string()?.to_vec();
                let statement =
                    Statement::analyze(body.read_string()?, Dialect::Postgres, &self.clock_objects);
                self.statements.insert(name, Arc::new(statement));
                Some(Expected::Acknowledgement)
            }
            b'B' => {
                let name = body.read_string()?.to_vec();
                let statement = self
                    .statements
                    .get(body.read_string()?)
                    .cloned()
                    .or_else(|| describe("(a prepared statement)"))?;
                let format_count = body.read_count()?;
                body.0.split_off(..format_count * 2)?;
                self.portals.insert(name, Portal { statement, parameters: body.read_values()? });
                Some(Expected::Acknowledgement)
            }
            b'E' => {
                let portal = self.portals.get(body.read_string()?).cloned();
                self.request.statement = portal
                    .as_ref()
                    .map(|portal| Arc::clone(&portal.statement))
                    .or_else(|| describe("(a cursor)"));
                self.request.parameters = portal.map(|portal| portal.parameters).unwrap_or_default();
                self.request.add_client_message(&message.0, Some(Expected::ExecutionResult));
                self.request.has_probe = self.request.statement.as_ref()?.category == Category::Data;
                if self.request.has_probe {
                    self.request.add_extended_probe();
                }
                return Some(false);
            }
            b'C' => {
                match body.read_string()? {
                    [b'S', name @ ..] => drop(self.statements.remove(name)),
                    name => drop(self.portals.remove(name.get(1..)?)),
                }
                Some(Expected::Acknowledgement)
            }
            b'D' => Some(Expected::Description),
            b'S' => {
                if self.request.statement.is_none() && self.has_unsynced_statement {
                    let mut sync = Statement::describe_unknown("(the end of a pipeline)");
                    sync.may_hide_write = false;
                    sync.may_end_transaction = false;
                    self.request.statement = Some(Arc::new(sync));
                }
                Some(Expected::SyncResult)
            }
            // Flush, and COPY data that the server ignores after an error.
            b'H' | b'd' | b'c' | b'f' => None,
            _ => return None,
        };
        self.request.add_client_message(&message.0, expected);
        Some(matches!(tag, b'Q' | b'F' | b'S' | b'H'))
    }

    fn summarize_request(&self) -> Parsed {
        match &self.request.statement {
            Some(statement) if !statement.is_session_setup(self.transaction.is_open) => {
                Parsed::Scheduled(statement.summarize_request(&self.request.parameters))
            }
            _ => Parsed::Unscheduled,
        }
    }

    /// Drops the expectations for the messages that the server ignores after an error.
    fn skip_to_sync(&mut self) {
        while self.pending.pop_front_if(|pending| pending.expected != Expected::SyncResult).is_some() {}
        self.is_skipping_to_sync = self.pending.is_empty();
    }

    /// Applies a server's message. Returns whether the client gets it, or `None` if it is malformed or unexpected.
    fn apply_message(&mut self, message: &Message) -> Option<bool> {
        let Pending { expected, is_internal } = *self.pending.front()?;
        let mut body = message.read_body();
        let tag = message.get_tag();
        if tag == b'T' && expected == Expected::QueryResult && self.request.has_probe {
            self.is_in_probe_result = message.read_body().read_column_names()? == [PROBE_NAME];
        }
        let is_probe = self.is_in_probe_result || (is_internal && self.internal_query.is_none());
        match tag {
            // Notices, notifications and parameter changes can come at any time.
            b'N' | b'A' | b'S' => return Some(true),
            b'E' => {
                self.outcome.error =
                    Some(ServerError { label: "error".into(), message: body.read_error_message() });
                if !matches!(expected, Expected::QueryResult | Expected::SyncResult) {
                    self.skip_to_sync();
                }
                return Some(self.internal_query.is_none());
            }
            b'Z' if matches!(expected, Expected::QueryResult | Expected::SyncResult) => {
                self.transaction.is_open = body.0 != b"I";
                self.has_unsynced_statement = false;
                self.is_in_probe_result = false;
                self.pending.pop_front();
                return Some(!is_internal);
            }
            b'D' if is_probe => self.probe_result = Some(body.read_values()?.first()?.is_some()),
            b'T' | b'C' if is_probe => {}
            b'T' => {
                if expected == Expected::QueryResult {
                    self.outcome.start_result_set();
                }
                self.outcome.column_names = body.read_column_names()?;
            }
            b'D' => self.outcome.add_row(|| body.read_values()),
            b'C' => self.apply_command_tag(decode_text(body.read_string()?)),
            b'G' => {
                self.is_copying_in = true;
                self.outcome.status = "send the data".into();
                self.pending.truncate(1);
            }
            b'1' | b'2' | b'3' | b'n' | b't' | b'I' | b's' | b'V' | b'H' | b'd' | b'c' => {}
            _ => return None,
        }
        let ends_response = match expected {
            Expected::Acknowledgement => matches!(tag, b'1' | b'2' | b'3'),
            Expected::Description => matches!(tag, b'T' | b'n'),
            Expected::ExecutionResult => matches!(tag, b'C' | b'I' | b's'),
            Expected::SyncResult | Expected::QueryResult => false,
        };
        if ends_response {
            self.pending.pop_front();
        }
        Some(!is_internal && !is_probe)
    }

    fn apply_command_tag(&mut self, tag: String) {
        let verb = tag.split(' ').next().unwrap_or_default();
        let is_listed = |list: &str| list.split_ascii_whitespace().any(|listed| listed == verb);
        self.outcome.has_written |= match verb {
            // CREATE TABLE AS and two-phase commit use the tags of other statements.
            "SELECT" => self.request.statement.as_ref().is_some_and(|statement| statement.verb == "create"),
            _ if tag.ends_with(" PREPARED") => true,
            _ if is_listed(ROW_COUNT_TAGS) => !tag.ends_with(" 0"),
            _ => !is_listed(READ_ONLY_TAGS),
        };
        if verb == "SELECT" {
            self.outcome.row_count.get_or_insert(0);
        } else if self.outcome.row_count == Some(0) {
            self.outcome.row_count = None;
        }
        self.outcome.status = tag;
    }

    fn finish_request(&mut self) -> ResponseSummary {
        let statement = mem::take(&mut self.request).statement.unwrap_or_default();
        let mut outcome = mem::take(&mut self.outcome);
        outcome.has_written |= match self.probe_result.take() {
            // Once a transaction has an id, the probe cannot tell which statement wrote.
            Some(has_id) => {
                let had_id = mem::replace(&mut self.has_transaction_id, has_id);
                has_id && (!had_id || statement.may_hide_write)
                    || statement.may_hide_write && statement.may_end_transaction
            }
            None => statement.may_hide_write && !self.is_copying_in,
        };
        self.transaction.is_open |= self.has_unsynced_statement;
        self.has_transaction_id &= self.transaction.is_open && !statement.may_end_transaction;
        self.transaction.summarize_response(&outcome, &statement)
    }

    fn start_internal_query(&mut self, link: &mut Link, sql: &str, purpose: InternalQuery) {
        link.server.send(&Message::encode(b'Q', &[sql.as_bytes(), b"\0"]));
        self.request = Request::default();
        self.pending.push_back(Pending { expected: Expected::QueryResult, is_internal: true });
        self.outcome = Outcome::for_internal_query();
        self.internal_query = Some(purpose);
    }
}

impl Codec for Postgres {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError> {
        if let Some(login) = &mut self.login {
            return login.parse_request(link, &mut self.session);
        }
        loop {
            let starts_statement = link.client.input.first().map(|tag| b"PBEQFX".contains(tag));
            if self.request.statement.is_some() && starts_statement.unwrap_or(link.is_client_idle) {
                self.request.bytes.extend(Message::encode(b'H', &[]));
                return Ok(self.summarize_request());
            }
            let Some(message) =
                Message::take(&mut link.client.input).map_err(|problem| link.make_client_error(problem))?
            else {
                return Ok(Parsed::Incomplete);
            };
            // The server does not get Terminate, so that the connection can become the monitor.
            if message.get_tag() == b'X' {
                link.has_client_logged_out = true;
                return Ok(Parsed::Incomplete);
            }
            let tag = message.get_tag();
            let make_error = || {
                link.make_client_error(format_args!(
                    "sent a malformed PostgreSQL message with tag {tag:#04x}"
                ))
            };
            if self.add_message(&message).ok_or_else(make_error)? {
                return Ok(self.summarize_request());
            }
        }
    }

    fn send_request(&mut self, link: &mut Link, now_ms: Option<u64>) -> Result<(), ProtocolError> {
        link.server.send(&mem::take(&mut self.request.bytes));
        self.pending.extend(self.request.pending.drain(..));
        if self.is_skipping_to_sync {
            self.skip_to_sync();
        }
        if let Some(statement) = &self.request.statement {
            self.has_unsynced_statement = true;
            self.session.now_ms = now_ms.or(self.session.now_ms);
            self.session.needs_exclusive_database = statement.object.eq_ignore_ascii_case("database");
            if link.uncontrolled_reason.is_none() {
                link.uncontrolled_reason =
                    statement.explain_real_clock(&link.options.service_name, Dialect::Postgres);
            }
        }
        Ok(())
    }

    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        if let Some(login) = &mut self.login {
            match login.parse_response(link, &mut self.session)? {
                Progress::AwaitsServer => return Ok(None),
                Progress::AwaitsClient => return Ok(Some(ResponseSummary::default())),
                Progress::Complete => self.login = None,
            }
            self.start_internal_query(link, &format_clock_objects_query(), InternalQuery::ClockObjects);
        }
        while !self.pending.is_empty() && !self.is_copying_in {
            let Some(message) =
                Message::take(&mut link.server.input).map_err(|problem| link.make_server_error(problem))?
            else {
                return Ok(None);
            };
            let tag = message.get_tag();
            let make_error = || {
                link.make_server_error(format_args!(
                    "sent an unexpected PostgreSQL message with tag {tag:#04x}"
                ))
            };
            if self.apply_message(&message).ok_or_else(make_error)? {
                link.response.extend_from_slice(&message.0);
            }
        }
        let Some(purpose) = self.internal_query.take() else { return Ok(Some(self.finish_request())) };
        match (purpose, mem::take(&mut self.outcome).into_query_result()) {
            (InternalQuery::Monitor, result) => self.query_result = Some(result),
            (InternalQuery::ClockObjects, Ok(rows)) => {
                self.clock_objects = rows.into_iter().flatten().flatten().collect()
            }
            (InternalQuery::ClockObjects, Err(error)) => {
                let name = &link.options.service_name;
                link.uncontrolled_reason =
                    Some(format!("the functions of {name} that read its clock cannot be listed: {error}"));
            }
        }
        Ok(Some(ResponseSummary::default()))
    }

    /// Forwards whole messages only, so that the next response starts at a message boundary.
    fn forward_unsolicited(&mut self, link: &mut Link) -> Result<(), ProtocolError> {
        while let Some(message) =
            Message::take(&mut link.server.input).map_err(|problem| link.make_server_error(problem))?
        {
            link.client.send(&message.0);
        }
        Ok(())
    }

    fn get_session(&self) -> Option<&Session> {
        self.login.is_none().then_some(&self.session)
    }

    fn send_query(&mut self, link: &mut Link, query: Query) -> bool {
        // A Query would commit the implicit transaction of an unfinished pipeline.
        if self.login.is_some()
            || self.has_unsynced_statement
            || self.is_skipping_to_sync
            || !self.pending.is_empty()
        {
            return false;
        }
        self.is_copying_in = false;
        let sql = match query {
            Query::Sql(sql) => sql,
            Query::Reset => "DISCARD ALL",
        };
        self.start_internal_query(link, sql, InternalQuery::Monitor);
        true
    }

    fn take_query_result(&mut self) -> Option<QueryResult> {
        self.query_result.take()
    }

    fn clone_codec(&self) -> Box<dyn Codec> {
        Box::new(self.clone())
    }
}
