//! Reads and writes the memory of a traced thread.

use std::io::{self, IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::sys::Tid;

const PAGE_BYTES: u64 = 4096;

fn require_length(transferred: nix::Result<usize>, expected: usize) -> io::Result<()> {
    if transferred? == expected { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}

fn read_into(tid: Tid, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
    require_length(
        process_vm_readv(Pid::from_raw(tid), &mut [IoSliceMut::new(buffer)], &[remote]),
        remote.len,
    )
}

pub fn read_bytes(tid: Tid, address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    read_into(tid, address, &mut bytes).map(|()| bytes)
}

pub fn read_array<const N: usize>(tid: Tid, address: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    read_into(tid, address, &mut bytes).map(|()| bytes)
}

pub fn read_u32(tid: Tid, address: u64) -> io::Result<u32> {
    read_array(tid, address).map(u32::from_ne_bytes)
}

pub fn read_words<const N: usize>(tid: Tid, address: u64) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    read_into(tid, address, words.as_flattened_mut())?;
    Ok(words.map(u64::from_ne_bytes))
}

/// Reads a NUL-terminated path, a page at a time because the next page may be unmapped.
pub fn read_path(tid: Tid, address: u64) -> io::Result<Vec<u8>> {
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let start = address + path.len() as u64;
        let chunk = read_bytes(tid, start, (PAGE_BYTES - start % PAGE_BYTES).min(256) as usize)?;
        let end = chunk.iter().position(|&byte| byte == 0);
        path.extend(&chunk[..end.unwrap_or(chunk.len())]);
        if end.is_some() {
            break;
        }
    }
    Ok(path)
}

pub fn write_bytes(tid: Tid, address: u64, bytes: &[u8]) -> io::Result<()> {
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    require_length(process_vm_writev(Pid::from_raw(tid), &[IoSlice::new(bytes)], &[remote]), bytes.len())
}

/// Writes `words` unless `address` is null, as system calls do for their optional results.
pub fn write_words<const N: usize>(tid: Tid, address: u64, words: [u64; N]) -> io::Result<()> {
    if address == 0 { Ok(()) } else { write_bytes(tid, address, words.map(u64::to_ne_bytes).as_flattened()) }
}
