//! TLS, with no I/O of its own: a connection passes it what it reads, and writes what it returns.

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use crate::config::Config;

/// Reads the certificates and key that `config` names.
pub fn load_server_config(config: &Config) -> Result<Arc<ServerConfig>, String> {
    let describe = |name: &str, error: &dyn std::fmt::Display| match config.text(name) {
        "" => format!("tls-port needs {name}"),
        path => format!("{name}: cannot use {path}: {error}"),
    };
    let read_certificates = |name: &str| {
        let certificates =
            CertificateDer::pem_file_iter(config.text(name)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        certificates.map_err(|error| describe(name, &error))
    };
    let chain = read_certificates("tls-cert-file")?;
    let key = PrivateKeyDer::from_pem_file(config.text("tls-key-file"))
        .map_err(|error| describe("tls-key-file", &error))?;
    #[allow(deprecated, reason = "a test's connections need no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match config.text("tls-auth-clients") {
        "no" => WebPkiClientVerifier::no_client_auth(),
        policy => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_certificates("tls-ca-cert-file")?);
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
            let builder = if policy == "optional" { builder.allow_unauthenticated() } else { builder };
            builder.build().map_err(|error| describe("tls-ca-cert-file", &error))?
        }
    };
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let server_config =
        builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
    server_config.map(Arc::new).map_err(|error| describe("tls-cert-file", &error))
}

pub struct TlsSession {
    connection: ServerConnection,
    /// Records that the socket has yet to take.
    pub unsent: Vec<u8>,
}

impl TlsSession {
    pub fn new(config: &Arc<ServerConfig>) -> io::Result<Box<Self>> {
        let connection = ServerConnection::new(Arc::clone(config)).map_err(io::Error::other)?;
        Ok(Box::new(TlsSession { connection, unsent: Vec::new() }))
    }

    /// Returns the plaintext that `received` completes. After an error, the alert is among the next records.
    pub fn decrypt(&mut self, mut received: &[u8]) -> io::Result<Vec<u8>> {
        let mut plaintext = Vec::new();
        while !received.is_empty() && self.connection.read_tls(&mut received)? > 0 {
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            self.connection
                .reader()
                .take(state.plaintext_bytes_to_read() as u64)
                .read_to_end(&mut plaintext)?;
        }
        Ok(plaintext)
    }

    /// Adds records to `unsent`, and returns how many bytes of `plaintext` they hold.
    pub fn encrypt(&mut self, plaintext: &[io::IoSlice]) -> io::Result<usize> {
        let taken_count = self.connection.writer().write_vectored(plaintext)?;
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.unsent)?;
        }
        Ok(taken_count)
    }
}
