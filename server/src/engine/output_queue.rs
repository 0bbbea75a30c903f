//! A client's unsent output.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::client::Replies;
use super::{Caller, Client, Context};
use crate::reply::Reply;

/// An emptied output buffer larger than this is freed.
const MAX_IDLE_BUFFER_BYTES: usize = 512 * 1024;
/// From this size on, sending a string from where it is stored costs less than copying it.
const SHARED_BYTES: usize = 16 * 1024;
/// Chunks passed to the socket in one write.
const CHUNKS_PER_WRITE: usize = 64;

/// Output that waits for a slow reader. It stays in chunks, since one growing buffer would be copied again and again.
#[derive(Clone, Default)]
pub struct OutputQueue {
    chunks: VecDeque<Bytes>,
    len: usize,
}

/// A stored string that is also output. A later write to its key copies it first.
#[derive(Clone)]
pub struct SharedString(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedString {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Context<'_> {
    /// Writes a stored string as the command's whole reply, with no copy if only a socket will read it.
    pub fn reply_with_stored(&mut self, string: Arc<Vec<u8>>, out: &mut Reply) {
        let unobserved = self.caller == Caller::Client && self.engine.controls.is_none();
        let client = self.client();
        if string.len() >= SHARED_BYTES
            && unobserved
            && client.peer.has_socket()
            && client.replies == Replies::On
        {
            out.bulk_header(string.len());
            client.shared_payload = Some(SharedString(string));
        } else {
            out.bulk(&*string);
        }
    }
}

impl Client {
    #[inline]
    pub fn unsent_len(&self) -> usize {
        self.out.len() + self.output_queue.as_ref().map_or(0, |output_queue| output_queue.len)
    }

    /// The oldest parts of the unsent output, in order.
    pub fn get_unsent_slices(&self) -> Vec<IoSlice<'_>> {
        let chunks =
            self.output_queue.iter().flat_map(|output_queue| &output_queue.chunks).map(|chunk| &chunk[..]);
        chunks.chain([&self.out.bytes[..]]).take(CHUNKS_PER_WRITE).map(IoSlice::new).collect()
    }

    /// Drops the start of the unsent output.
    #[inline]
    pub fn mark_sent(&mut self, written: usize) {
        if written < self.unsent_len() {
            return self.mark_partly_sent(written);
        }
        self.output_queue = None;
        self.out.bytes.clear();
        if self.out.bytes.capacity() > MAX_IDLE_BUFFER_BYTES {
            self.discard_output();
        }
    }

    #[cold]
    fn mark_partly_sent(&mut self, mut written: usize) {
        if written > self.unsent_len() - self.out.len() {
            self.move_to_output_queue();
        }
        self.output_queue.take_if(|output_queue| {
            output_queue.len -= written;
            while let Some(chunk) = output_queue.chunks.pop_front_if(|chunk| chunk.len() <= written) {
                written -= chunk.len();
            }
            output_queue.chunks.front_mut().map(|chunk| chunk.advance(written)).is_none()
        });
    }

    /// Moves the latest output into a chunk, so that more output does not move it.
    #[cold]
    pub fn move_to_output_queue(&mut self) {
        let bytes = &mut self.out.bytes;
        // A small chunk must not keep a large buffer.
        let chunk = if bytes.len() < bytes.capacity() / 4 {
            let copy = bytes.clone();
            bytes.clear();
            copy
        } else {
            std::mem::replace(bytes, Vec::with_capacity(bytes.capacity().min(MAX_IDLE_BUFFER_BYTES)))
        };
        self.push_chunk(chunk.into());
    }

    /// Completes the reply that [`Context::reply_with_stored`] began.
    #[cold]
    pub(super) fn finish_reply(&mut self, string: SharedString) {
        self.move_to_output_queue();
        self.push_chunk(Bytes::from_owner(string));
        self.out.raw(b"\r\n");
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        let output_queue = self.output_queue.get_or_insert_default();
        output_queue.len += chunk.len();
        output_queue.chunks.push_back(chunk);
    }

    pub fn discard_output(&mut self) {
        (self.out.bytes, self.output_queue) = (Vec::new(), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn output_is_complete_and_ordered_for_any_partial_writes() {
        let (mut random, mut client) = (Random::new(1), Client::default());
        let (mut made, mut sent) = (Vec::new(), Vec::new());
        for step in 0..20_000_u32 {
            let bytes = step.to_be_bytes();
            match random.below(6) {
                0 => {
                    made.extend(bytes);
                    client.out.raw(&bytes);
                }
                1 => {
                    made.extend(bytes.iter().chain(b"\r\n"));
                    client.finish_reply(SharedString(Arc::new(bytes.into())));
                }
                2 => client.move_to_output_queue(),
                _ => {
                    let (offered, before) = (client.get_unsent_slices(), sent.len());
                    sent.extend(offered.iter().flat_map(|chunk| chunk.iter()).take(random.below(9)));
                    client.mark_sent(sent.len() - before);
                }
            }
            assert_eq!(client.unsent_len(), made.len() - sent.len());
        }
        assert!(made.starts_with(&sent) && sent.len() > made.len() / 2);
    }
}
