//! An unknown protocol: a request is what the client sends before it blocks, and its response is the next input.

use std::time::Duration;

use bytes::Bytes;
use redouble_sim::report::StepKind;

use super::proxy::{Codec, Link, Parsed};
use super::tls::Verification;
use super::{ProtocolError, RequestSummary, ResponseSummary};
use crate::pattern::mask_variable_parts;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Opaque {
    request: Bytes,
}

impl Opaque {
    pub fn start(link: &mut Link) -> Result<Self, ProtocolError> {
        if link.client.is_encrypted() {
            link.start_server_tls(Verification::RemoteHosts, None)?;
        }
        Ok(Opaque::default())
    }
}

impl Codec for Opaque {
    fn parse_request(&mut self, link: &mut Link) -> Result<Parsed, ProtocolError> {
        if !link.is_client_idle || link.client.input.is_empty() {
            return Ok(Parsed::Incomplete);
        }
        self.request = link.client.input.split().freeze();
        let text = format!("(a request to {} that cannot be read)", link.options.service_name);
        let pattern = mask_variable_parts(text.as_bytes());
        Ok(Parsed::Scheduled(RequestSummary { kind: StepKind::Sql, text, pattern }))
    }

    fn send_request(&mut self, link: &mut Link, _: Option<u64>) -> Result<(), ProtocolError> {
        link.server.send(&self.request);
        Ok(())
    }

    /// A client that sends again did not expect a response.
    fn parse_response(&mut self, link: &mut Link) -> Result<Option<ResponseSummary>, ProtocolError> {
        let is_complete = !link.server.input.is_empty() || !link.client.input.is_empty();
        link.response.extend(link.server.input.split());
        Ok(is_complete.then(|| ResponseSummary { may_have_written: true, ..ResponseSummary::default() }))
    }

    fn get_response_timeout(&self) -> Option<Duration> {
        Some(RESPONSE_TIMEOUT)
    }

    fn clone_codec(&self) -> Box<dyn Codec> {
        Box::new(self.clone())
    }
}
