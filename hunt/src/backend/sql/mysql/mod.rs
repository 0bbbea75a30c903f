//! The MySQL and MariaDB wire protocol.
//!
//! Around a client's statement the gate may run its own, whose responses the client does not see: `SET timestamp`
//! moves NOW(), and the session's row counters reveal a write that the response does not report.

mod handshake;
mod packet;
mod response;

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;

use super::statement::{Category, Statement};
use super::{Outcome, Query, QueryResult, Row, Session, Transaction, decode_text};
use crate::backend::proxy::{Codec, Link, Parsed};
use crate::backend::tls::Verification;
use crate::backend::{Dialect, ProtocolError, ResponseSummary};
pub use handshake::is_mysql_greeting;
use handshake::{COMPRESS, DEPRECATE_EOF, LOGIN_PREFIX_BYTES, SSL, ZSTD_COMPRESSION};
use packet::{Packet, Reader};
use response::{Expected, Response};

const COM_QUIT: u8 = 0x01;
const COM_INIT_DB: u8 = 0x02;
const COM_QUERY: u8 = 0x03;
const COM_FIELD_LIST: u8 = 0x04;
const COM_PROCESS_INFO: u8 = 0x0a;
const COM_CHANGE_USER: u8 = 0x11;
const COM_BINLOG_DUMP: u8 = 0x12;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_SEND_LONG_DATA: u8 = 0x18;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_FETCH: u8 = 0x1c;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
const COM_RESET_CONNECTION: u8 = 0x1f;
const COM_STMT_BULK_EXECUTE: u8 = 0xfa;
/// In MariaDB, the id of the most recently prepared statement.
const LATEST_STATEMENT_ID: u64 = 0xffff_ffff;

const COUNT_WRITES: &str =
    "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_write', 'Handler_update', 'Handler_delete')";

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Greeting,
    Login,
    Authentication,
    Command,
    FileUpload,
}

/// One round trip with the server. A client's request takes one or more.
#[derive(Clone, Copy, PartialEq)]
enum Exchange {
    SetTimestamp {
        now_ms: u64,
    },
    CountWritesBefore,
    Request,
    CountWritesAfter,
    /// Makes ROW_COUNT() return 0 again after the gate's SHOW.
    RestoreRowCount,
    InternalQuery,
}

#[derive(Clone)]
struct PreparedStatement {
    statement: Arc<Statement>,
    /// A client sends the types only when they change.
    parameter_types: Vec<u8>,
    has_long_data: bool,
}

#[derive(Clone, Default)]
struct Request {
    bytes: Vec<u8>,
    command: Option<u8>,
    expected: Expected,
    statement: Arc<Statement>,
}

#[derive(Clone)]
pub struct MySql {
    phase: Phase,
    session: Session,
    /// What the server offers, and after the login what both sides use.
    capabilities: u32,
    prepared_statements: HashMap<u64, PreparedStatement>,
    latest_statement_id: u64,
    transaction: Transaction,
    /// The session's `timestamp` variable.
    timestamp_ms: Option<u64>,
    request: Request,
    /// The first one is in flight.
    exchanges: VecDeque<Exchange>,
    response: Response,
    /// The outcome of the client's request, once its own exchange has ended.
    outcome: Outcome,
    write_counters: Option<Vec<Row>>,
    query_result: Option<QueryResult>,
}

impl Default for MySql {
    fn default() -> Self {
        MySql {
            phase: Phase::default(),
            session: Session::new(Dialect::MySql),
            capabilities: 0,
            prepared_statements: HashMap::new(),
            latest_statement_id: 0,
            transaction: Transaction::default(),
            timestamp_ms: None,
            request: Request::default(),
            exchanges: VecDeque::new(),
            response: Response::default(),
            outcome: Outcome::default(),
            write_counters: None,
            query_result: None,
        }
    }
}

impl MySql {
    fn parse_login(&mut self, link: &mut Link, packet: &Packet) -> Result<Parsed, ProtocolError> {
        let (login, requested) = handshake::rewrite_login(packet, &mut self.session)
            .ok_or_else(|| link.make_client_error("sent a malformed MySQL login"))?;
        if requested & (COMPRESS | ZSTD_COMPRESSION) != 0 {
            return Err(link.make_client_error("insists on MySQL compression; turn that off"));
        }
        if requested & SSL != 0
            && packet.get_payload().len() == LOGIN_PREFIX_BYTES
            && !link.client.is_encrypted()
        {
            link.server.send(&login.0);
            link.start_client_tls()?;
            link.start_server_tls(Verification::Disabled, None)?;
            return self.parse_request(link);
        }
        self.capabilities &= requested;
        self.request =
            Request { bytes: login.0.into(), expected: Expected::Authentication, ..Request::default() };
        Ok(Parsed::Unscheduled)
    }

    fn parse_command(&mut self, link: &mut Link, packet: &Packet) -> Result<Parsed, ProtocolError> {
        let Some((&command, argument)) = packet.get_payload().split_first() else {
            return Err(link.make_client_error("sent an empty MySQL command"));
        };
        let mut reader = Reader(argument);
        let mut statement = Arc::default();
        let mut parameters = Row::new();
        let expected = match command {
            // The server does not get it, so that the connection can become the monitor.
            COM_QUIT => {
                link.has_client_logged_out = true;
                return Ok(Parsed::Incomplete);
            }
            COM_QUERY | COM_STMT_PREPARE => {
                statement = Arc::new(Statement::analyze(argument, Dialect::MySql, &[]));
                if command == COM_QUERY { Expected::Result } else { Expected::PrepareOk }
            }
            COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE => {
                statement = Arc::new(Statement::describe_unknown("(a prepared statement)"));
                if let Some(prepared) = self.find_prepared_statement(&mut reader) {
                    statement = Arc::clone(&prepared.statement);
                    if command == COM_STMT_EXECUTE {
                        parameters = prepared.read_parameters(reader).unwrap_or_default();
                    }
                }
                Expected::Result
            }
            COM_STMT_SEND_LONG_DATA => {
                if let Some(prepared) = self.find_prepared_statement(&mut reader) {
                    prepared.has_long_data = true;
                }
                Expected::Nothing
            }
            COM_STMT_CLOSE => {
                reader.read_int(4).and_then(|id| self.prepared_statements.remove(&id));
                Expected::Nothing
            }
            COM_INIT_DB => {
                self.session.database = decode_text(argument);
                Expected::Single
            }
            COM_STMT_FETCH | COM_FIELD_LIST => Expected::Rows,
            COM_PROCESS_INFO => Expected::Result,
            COM_CHANGE_USER => Expected::Authentication,
            COM_BINLOG_DUMP | COM_BINLOG_DUMP_GTID => {
                return Err(link.make_client_error("reads the binary log, which a gate cannot schedule"));
            }
            _ => Expected::Single,
        };
        let is_scheduled = matches!(command, COM_QUERY | COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE)
            && !statement.is_session_setup(self.transaction.is_open);
        let parsed = if is_scheduled {
            Parsed::Scheduled(statement.summarize_request(&parameters))
        } else {
            Parsed::Unscheduled
        };
        self.request = Request { bytes: packet.0.to_vec(), command: Some(command), expected, statement };
        Ok(parsed)
    }

    fn find_prepared_statement(&mut self, reader: &mut Reader) -> Option<&mut PreparedStatement> {
        let id = reader.read_int(4)?;
        self.prepared_statements.get_mut(if id == LATEST_STATEMENT_ID {
            &self.latest_statement_id
        } else {
            &id
        })
    }

    /// Sends the first of `exchanges`.
    fn start_exchange(&mut self, link: &mut Link) {
        let sql = match self.exchanges.front() {
            None | Some(Exchange::InternalQuery) => return,
            Some(Exchange::Request) => {
                link.server.send(&mem::take(&mut self.request.bytes));
                self.expect_response(self.request.expected, Outcome::default());
                self.response.has_binary_rows =
                    matches!(self.request.command, Some(COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE));
                return;
            }
            Some(Exchange::SetTimestamp { now_ms }) => &format_set_timestamp(*now_ms),
            Some(Exchange::CountWritesBefore | Exchange::CountWritesAfter) => COUNT_WRITES,
            Some(Exchange::RestoreRowCount) => "DO 0",
        };
        link.server.send(&Packet::encode_command(COM_QUERY, sql).0);
        self.expect_response(Expected::Result, Outcome::for_internal_query());
    }

    fn expect_response(&mut self, expected: Expected, outcome: Outcome) {
        let omits_eof = self.capabilities & DEPRECATE_EOF != 0;
        self.response = Response { expected, omits_eof, outcome, ..Response::default() };
    }

    fn finish_exchange(&mut self, link: &mut Link, exchange: Exchange) {
        let response = mem::take(&mut self.response);
        match exchange {
            Exchange::Request => self.finish_request(response),
            Exchange::SetTimestamp { now_ms } => match response.outcome.error {
                None => self.timestamp_ms = Some(now_ms),
                Some(error) => {
                    let name = &link.options.service_name;
                    let reason = format!(
                        "the clock of {name} cannot be moved, because SET timestamp failed: {}",
                        error.message
                    );
                    link.uncontrolled_reason.get_or_insert(reason);
                }
            },
            Exchange::CountWritesBefore => self.write_counters = response.outcome.into_query_result().ok(),
            Exchange::CountWritesAfter => {
                self.outcome.has_written |=
                    response.outcome.into_query_result().ok() != self.write_counters.take();
            }
            Exchange::RestoreRowCount => {}
            Exchange::InternalQuery => self.query_result = Some(response.outcome.into_query_result()),
        }
    }

    fn finish_request(&mut self, response: Response) {
        let statement = &self.request.statement;
        let has_failed = response.outcome.error.is_some();
        self.outcome = response.outcome;
        self.transaction.is_open = response.is_in_transaction.unwrap_or(self.transaction.is_open);
        self.phase = match response.expected {
            Expected::ClientAuthentication => Phase::Authentication,
            Expected::ClientFile => Phase::FileUpload,
            _ if has_failed && self.request.expected == Expected::Authentication => Phase::Authentication,
            _ => Phase::Command,
        };
        match (self.request.command, response.prepared) {
            (Some(COM_STMT_PREPARE), Some(prepared)) => {
                let parameter_types = vec![0; prepared.parameter_count];
                let entry = PreparedStatement {
                    statement: Arc::clone(statement),
                    parameter_types,
                    has_long_data: false,
                };
                self.prepared_statements.insert(prepared.id, entry);
                self.latest_statement_id = prepared.id;
            }
            (Some(COM_CHANGE_USER | COM_RESET_CONNECTION), _) => {
                self.prepared_statements.clear();
                self.timestamp_ms = None;
            }
            (Some(COM_QUERY), _) if statement.verb == "use" && !has_failed => {
                self.session.database.clone_from(&statement.object);
            }
            _ => {}
        }
        self.outcome.has_written |= statement.category == Category::Other && self.phase == Phase::Command;
        // Another statement would erase the error, the warnings or FOUND_ROWS() before the client reads them.
        let can_count = self.phase == Phase::Command
            && !has_failed
            && !response.has_warnings
            && !statement.calculates_found_rows;
        if self.write_counters.is_some() && can_count && !self.outcome.has_written {
            self.exchanges.push_back(Exchange::CountWritesAfter);
            self.exchanges.extend(self.outcome.row_count.is_none().then_some(Exchange::RestoreRowCount));
        } else {
            self.outcome.has_written |= statement.may_hide_write;
        }
    }

    fn parse_greeting(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        let Some(packet) = Packet::take(&mut link.server.input) else { return Ok(None) };
        self.phase = Phase::Login;
        if packet.get_payload().first() == Some(&0xff) {
            link.response.extend(packet.0);
        } else {
            (link.response, self.capabilities) =
                handshake::rewrite_greeting(&packet, link.options.authority.is_some(), &mut self.session)
                    .ok_or_else(|| link.make_server_error("sent a malformed MySQL greeting"))?;
        }
        Ok(Some(ResponseSummary::default()))
    }
}

impl PreparedStatement {
    /// `reader` is at the flags of COM_STMT_EXECUTE.
    fn read_parameters(&mut self, mut reader: Reader) -> Option<Row> {
        // A parameter that was sent as long data has no value here.
        let has_long_data = mem::take(&mut self.has_long_data);
        reader.read_bytes(5)?;
        let null_bitmap = reader.read_bytes(self.parameter_types.len().div_ceil(8))?;
        if reader.read_int(1)? == 1 {
            for parameter_type in &mut self.parameter_types {
                *parameter_type = reader.read_bytes(2)?[0];
            }
        }
        reader.read_binary_values(&self.parameter_types, null_bitmap, 0).filter(|_| !has_long_data)
    }
}

/// The statement that sets NOW(). The server truncates a double to microseconds, hence the extra 0.4.
pub fn format_set_timestamp(now_ms: u64) -> String {
    format!("SET timestamp = {}.{:03}0004", now_ms / 1000, now_ms % 1000)
}

impl Codec for MySql {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError> {
        if self.phase == Phase::Greeting {
            return Ok(Parsed::Unscheduled);
        }
        while let Some(packet) = Packet::take(&mut link.client.input) {
            match self.phase {
                Phase::Greeting | Phase::Login => return self.parse_login(link, &packet),
                Phase::Command => return self.parse_command(link, &packet),
                Phase::Authentication => {
                    self.request = Request {
                        bytes: packet.0.into(),
                        expected: Expected::Authentication,
                        ..Request::default()
                    };
                    return Ok(Parsed::Unscheduled);
                }
                Phase::FileUpload => self.request.bytes.extend(&packet.0),
            }
            // An empty packet ends the file.
            if packet.get_payload().is_empty() {
                self.request.command = None;
                self.request.statement = Arc::new(Statement::describe_unknown("(the file of LOAD DATA)"));
                return Ok(Parsed::Scheduled(self.request.statement.summarize_request(&Row::new())));
            }
        }
        Ok(Parsed::Incomplete)
    }

    fn send_request(&mut self, link: &mut Link, now_ms: Option<u64>) -> Result<(), ProtocolError> {
        if self.phase == Phase::Greeting {
            return Ok(());
        }
        let statement = &self.request.statement;
        self.write_counters = None;
        if let Some(now_ms) = now_ms {
            self.session.now_ms = Some(now_ms);
            if link.uncontrolled_reason.is_none() {
                link.uncontrolled_reason =
                    statement.explain_real_clock(&link.options.service_name, Dialect::MySql);
            }
            if self.phase == Phase::Command && !statement.reads_diagnostics {
                self.exchanges
                    .extend((self.timestamp_ms != Some(now_ms)).then_some(Exchange::SetTimestamp { now_ms }));
                let needs_count = statement.may_hide_write && statement.category == Category::Data;
                self.exchanges.extend(needs_count.then_some(Exchange::CountWritesBefore));
            }
        }
        self.exchanges.push_back(Exchange::Request);
        self.start_exchange(link);
        Ok(())
    }

    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        if self.phase == Phase::Greeting {
            return self.parse_greeting(link);
        }
        while let Some(&exchange) = self.exchanges.front() {
            while !self.response.is_complete() {
                let Some(packet) = Packet::take(&mut link.server.input) else { return Ok(None) };
                let expected = self.response.expected;
                self.response.parse_packet(packet.get_payload()).ok_or_else(|| {
                    link.make_server_error(format_args!(
                        "sent a malformed MySQL packet in state {expected:?}"
                    ))
                })?;
                if exchange == Exchange::Request {
                    link.response.extend_from_slice(&packet.0);
                }
            }
            self.exchanges.pop_front();
            self.finish_exchange(link, exchange);
            self.start_exchange(link);
        }
        let mut outcome = mem::take(&mut self.outcome);
        // Only a request that runs a statement can write, and preparing one does not.
        outcome.has_written &= self.request.expected == Expected::Result;
        Ok(Some(self.transaction.summarize_response(&outcome, &self.request.statement)))
    }

    fn forward_unsolicited(&mut self, link: &mut Link) -> Result<(), ProtocolError> {
        if self.phase != Phase::Greeting {
            link.forward_server_input();
        }
        Ok(())
    }

    fn get_session(&self) -> Option<&Session> {
        matches!(self.phase, Phase::Command | Phase::FileUpload).then_some(&self.session)
    }

    fn send_query(&mut self, link: &mut Link, query: Query) -> bool {
        if self.phase != Phase::Command {
            return false;
        }
        let packet = match query {
            Query::Sql(sql) => Packet::encode_command(COM_QUERY, sql),
            Query::Reset => Packet::encode_command(COM_RESET_CONNECTION, ""),
        };
        link.server.send(&packet.0);
        self.exchanges.push_back(Exchange::InternalQuery);
        self.expect_response(Expected::Result, Outcome::for_internal_query());
        true
    }

    fn take_query_result(&mut self) -> Option<QueryResult> {
        self.query_result.take()
    }

    fn clone_codec(&self) -> Box<dyn Codec> {
        Box::new(self.clone())
    }
}
