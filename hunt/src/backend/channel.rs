//! The buffers of one side of a gated connection, with optional TLS.

use std::io::{self, Read, Write};
use std::mem;

use bytes::BytesMut;

#[derive(Default)]
pub struct Channel {
    /// Received plaintext that is not parsed yet.
    pub input: BytesMut,
    /// Bytes for the socket.
    output: Vec<u8>,
    tls: Option<Box<rustls::Connection>>,
}

impl Channel {
    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Encrypts from here on. Unparsed input is the start of the TLS handshake.
    pub fn start_tls(&mut self, connection: impl Into<rustls::Connection>) -> io::Result<()> {
        let mut connection = connection.into();
        connection.set_buffer_limit(None);
        self.tls = Some(Box::new(connection));
        let handshake = self.input.split();
        self.receive(&handshake)
    }

    /// Fails only on a TLS error.
    pub fn receive(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            self.input.extend_from_slice(bytes);
            return Ok(());
        };
        // `read_tls` returns 0 after the peer's close_notify.
        while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
            let length = tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            let start = self.input.len();
            self.input.resize(start + length, 0);
            tls.reader().read_exact(&mut self.input[start..])?;
        }
        Ok(())
    }

    pub fn send(&mut self, plaintext: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(plaintext).expect("the TLS buffer has no limit"),
            None => self.output.extend_from_slice(plaintext),
        }
    }

    /// Ends a TLS stream cleanly. It may be called more than once.
    pub fn send_close_notify(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.output).expect("writing to a vector cannot fail");
        }
        mem::take(&mut self.output)
    }

    pub fn try_clone(&self) -> Option<Self> {
        self.tls.is_none().then(|| Channel {
            input: self.input.clone(),
            output: self.output.clone(),
            tls: None,
        })
    }
}
