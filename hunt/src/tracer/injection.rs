//! Makes a stopped thread execute system calls for the tracer.

use std::io;

use crate::tracer::lifecycle::wait_for_thread;
use crate::tracer::memory;
use crate::tracer::registers::Registers;
use crate::tracer::sys::{self, Tid};

const SCRATCH_BYTES: usize = 64;

/// A thread that is stopped in or after a system call.
pub struct Injector {
    pub tid: Tid,
    /// The registers at the entry of that call.
    registers: Registers,
    /// Whether the thread is still at the entry of that call, whose exit must be passed first.
    is_at_entry: bool,
}

impl Injector {
    pub fn new(tid: Tid, registers: Registers, is_at_entry: bool) -> Self {
        Self { tid, registers, is_at_entry }
    }

    /// Resumes the thread to its next system call stop or ptrace event, and returns the event, or 0.
    fn step(&self) -> io::Result<i32> {
        loop {
            sys::resume(self.tid, 0, true)?;
            let status = wait_for_thread(self.tid)?;
            if !libc::WIFSTOPPED(status) {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            if libc::WSTOPSIG(status) & 0x7f == libc::SIGTRAP {
                return Ok(status >> 16);
            }
        }
    }

    /// Resumes the thread to the next entry or exit of a system call.
    pub fn step_to_boundary(&self) -> io::Result<()> {
        while self.step()? != 0 {}
        Ok(())
    }

    pub fn call(&mut self, number: i64, args: &[u64]) -> io::Result<u64> {
        if std::mem::take(&mut self.is_at_entry) {
            self.registers.skip_syscall(self.tid, 0)?;
            self.step_to_boundary()?;
        }
        let mut registers = self.registers;
        registers.set_args(args);
        registers.repeat_syscall(self.tid, number)?;
        // The first boundary is the call's entry, and the second its exit.
        self.step_to_boundary()?;
        self.step_to_boundary()?;
        match Registers::read(self.tid)?.get_result() {
            result @ -4095..0 => Err(io::Error::from_raw_os_error(-result as i32)),
            result => Ok(result as u64),
        }
    }

    /// Calls with `input` in temporary memory, whose address `create_args` receives. Returns the result and the
    /// memory's contents afterwards.
    pub fn call_with_memory(
        &mut self,
        number: i64,
        input: &[u8],
        create_args: impl FnOnce(u64) -> Vec<u64>,
    ) -> io::Result<(u64, [u8; SCRATCH_BYTES])> {
        let address = self.registers.get_stack_pointer();
        let original: [u8; SCRATCH_BYTES] = memory::read_array(self.tid, address)?;
        memory::write_bytes(self.tid, address, input)?;
        let result = self.call(number, &create_args(address));
        let output = memory::read_array(self.tid, address)?;
        memory::write_bytes(self.tid, address, &original)?;
        Ok((result?, output))
    }

    /// Leaves the thread stopped at the entry of its original system call.
    pub fn return_to_entry(self) -> io::Result<()> {
        self.registers.repeat_syscall(self.tid, self.registers.get_number())?;
        sys::resume(self.tid, 0, false)?;
        match wait_for_thread(self.tid)? >> 16 {
            libc::PTRACE_EVENT_SECCOMP => Ok(()),
            _ => Err(io::Error::other("a restored thread did not stop at its system call")),
        }
    }
}
