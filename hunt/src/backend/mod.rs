//! The wire protocols of gated connections. Only `upstream` does I/O.
#![allow(missing_docs, reason = "public only for the fuzz targets and the interoperability tests")]

mod channel;
mod detect;
pub mod http;
mod opaque;
mod protocol;
mod proxy;
mod redact;
pub mod sql;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;

use std::sync::Arc;

pub use protocol::{Protocol, ProtocolError, RequestSummary, ResponseSummary};
pub(crate) use redact::redact_urls;
pub use tls::CertificateAuthority;
pub use upstream::{ServerAddress, ServerEvent, Upstreams, probe_dialect};

use proxy::{Link, Proxy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    MySql,
    Postgres,
    Http,
    /// Detected from the first bytes of each connection.
    Unknown,
}

#[derive(Clone, Default)]
pub struct ProtocolOptions {
    /// The gate's name, or the server's address, for messages.
    pub service_name: String,
    /// Whether the plan declares the service. A client of any other service must not speak the Redis protocol.
    pub is_declared: bool,
    /// Signs the certificates with which the gate terminates TLS. With `None`, the gate offers no TLS.
    pub authority: Option<Arc<CertificateAuthority>>,
    /// The server's host name or IP address.
    pub server_name: String,
    /// Whether an HTTP server expects TLS. A database connection uses TLS if its client does.
    pub is_server_tls: bool,
}

/// Returns the proxy for a new connection.
pub fn create_protocol(dialect: Dialect, options: &ProtocolOptions) -> Box<dyn Protocol> {
    Box::new(Proxy::new(Link::new(options.clone()), detect::create_codec(dialect)))
}
