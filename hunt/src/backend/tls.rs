//! The certificate authority with which gates terminate TLS, and the TLS client for their servers.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme,
};

/// The first byte of a TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;

#[allow(deprecated, reason = "a test's connections need no post-quantum key exchange")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(ring::default_provider()));
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Its private key exists only in memory. Certificates are valid from 1975 to 4096, so on any virtual date.
#[derive(Debug)]
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    certificates: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

impl CertificateAuthority {
    pub fn generate() -> io::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "redouble hunt");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self { issuer: issuer.map_err(io::Error::other)?, certificates: Mutex::default() })
    }

    pub fn get_certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Returns a certificate for `host` and for the loopback interface.
    fn issue_certificate(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let mut certificates = self.certificates.lock().ok()?;
        if let Some(certificate) = certificates.get(host) {
            return Some(Arc::clone(certificate));
        }
        let names = [host, "localhost", "127.0.0.1", "::1"].into_iter().filter(|name| !name.is_empty());
        let mut params = CertificateParams::new(Vec::from_iter(names.map(String::from))).ok()?;
        params.distinguished_name.push(DnType::CommonName, "redouble gate");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().ok()?;
        let chain = vec![params.signed_by(&key, &self.issuer).ok()?.der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let certificate = Arc::new(CertifiedKey::from_der(chain, key, &PROVIDER).ok()?);
        certificates.insert(host.to_owned(), Arc::clone(&certificate));
        Some(certificate)
    }

    /// Starts the server side of a connection. The certificate is for `default_host` if the client names none.
    pub(super) fn accept(self: &Arc<Self>, default_host: &str) -> io::Result<ServerConnection> {
        let resolver = Resolver { authority: Arc::clone(self), default_host: default_host.to_owned() };
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver));
        config.alpn_protocols = ["http/1.1", "http/1.0", "postgresql"].map(Vec::from).into();
        config.send_tls13_tickets = 0;
        ServerConnection::new(Arc::new(config)).map_err(io::Error::other)
    }
}

#[derive(Debug)]
struct Resolver {
    authority: Arc<CertificateAuthority>,
    default_host: String,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.authority.issue_certificate(hello.server_name().unwrap_or(&self.default_host))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verification {
    /// As `sslmode=require`: a scratch database usually has a self-signed certificate.
    Disabled,
    /// A server that is not on the loopback interface needs a certificate from the system's authorities.
    RemoteHosts,
}

/// Starts the client side of a connection to `host`, offering `protocol` by ALPN.
pub fn connect(
    host: &str,
    verification: Verification,
    protocol: Option<&str>,
) -> io::Result<ClientConnection> {
    let host = if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) };
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let mut config = if verification == Verification::RemoteHosts && !is_loopback {
        builder.with_root_certificates(Arc::clone(&SYSTEM_ROOTS)).with_no_client_auth()
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth()
    };
    config.alpn_protocols.extend(protocol.map(Vec::from));
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)
}

/// Accepts any certificate. Signatures are unchecked too: with no trusted key they prove nothing, and the X.509
/// version 1 certificates that `openssl x509 -req` makes cannot be parsed.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
