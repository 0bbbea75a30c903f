//! The general-purpose registers of a stopped thread, and the system call convention of each architecture.

use std::io;

use super::sys::{self, Tid};

const GENERAL_REGISTER_SET: usize = 1;

/// Word indexes in the kernel's `user_regs_struct`.
#[cfg(target_arch = "x86_64")]
mod layout {
    pub const WORD_COUNT: usize = 27;
    pub const ARGS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    pub const RESULT: usize = 10;
    /// Where user code puts the number, and where the kernel keeps it during the call.
    pub const NUMBER_AT_CALL: usize = 10;
    pub const NUMBER: usize = 15;
    pub const INSTRUCTION_POINTER: usize = 16;
    pub const STACK_POINTER: usize = 19;
    pub const SYSCALL_LENGTH: u64 = 2;
}

#[cfg(target_arch = "aarch64")]
mod layout {
    pub const WORD_COUNT: usize = 34;
    pub const ARGS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const RESULT: usize = 0;
    pub const NUMBER_AT_CALL: usize = 8;
    pub const NUMBER: usize = 8;
    pub const INSTRUCTION_POINTER: usize = 32;
    pub const STACK_POINTER: usize = 31;
    pub const SYSCALL_LENGTH: u64 = 4;
}

#[derive(Clone, Copy)]
pub struct Registers([u64; layout::WORD_COUNT]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; layout::WORD_COUNT])
    }
}

impl Registers {
    pub fn read(tid: Tid) -> io::Result<Self> {
        let mut registers = Self::default();
        sys::get_register_set(tid, GENERAL_REGISTER_SET, &mut registers.0)?;
        Ok(registers)
    }

    pub fn write(&self, tid: Tid) -> io::Result<()> {
        sys::set_register_set(tid, GENERAL_REGISTER_SET, &self.0)
    }

    pub fn get_number(&self) -> i64 {
        self.0[layout::NUMBER] as i64
    }

    pub fn get_args(&self) -> [u64; 6] {
        layout::ARGS.map(|index| self.0[index])
    }

    pub fn set_args(&mut self, args: &[u64]) {
        layout::ARGS.iter().zip(args).for_each(|(&index, &value)| self.0[index] = value);
    }

    pub fn get_result(&self) -> i64 {
        self.0[layout::RESULT] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0[layout::RESULT] = result as u64;
    }

    pub fn get_stack_pointer(&self) -> u64 {
        self.0[layout::STACK_POINTER]
    }

    /// The same registers, as if the thread had just executed the system call instruction at `address`.
    pub fn after_syscall_at(mut self, address: u64) -> Self {
        self.0[layout::INSTRUCTION_POINTER] = address + layout::SYSCALL_LENGTH;
        self
    }

    /// At a system call's entry, makes it return `result` without executing.
    pub fn skip_syscall(mut self, tid: Tid, result: i64) -> io::Result<()> {
        self.cancel_syscall(tid)?;
        self.set_result(result);
        self.write(tid)
    }

    /// Given the registers at a system call's entry, makes the thread execute that instruction again with `number`.
    pub fn repeat_syscall(mut self, tid: Tid, number: i64) -> io::Result<()> {
        self.cancel_syscall(tid)?;
        self.0[layout::NUMBER_AT_CALL] = number as u64;
        self.0[layout::INSTRUCTION_POINTER] -= layout::SYSCALL_LENGTH;
        self.write(tid)
    }

    #[cfg(target_arch = "x86_64")]
    fn cancel_syscall(&mut self, _: Tid) -> io::Result<()> {
        self.0[layout::NUMBER] = u64::MAX;
        Ok(())
    }

    #[cfg(target_arch = "aarch64")]
    fn cancel_syscall(&mut self, tid: Tid) -> io::Result<()> {
        const SYSCALL_NUMBER_SET: usize = 0x404;
        sys::set_register_set(tid, SYSCALL_NUMBER_SET, &[-1_i32])
    }

    /// If the thread faulted on `rdtsc` or `rdtscp`, completes that instruction with the counter from `read_counter`.
    #[cfg(target_arch = "x86_64")]
    pub fn emulate_counter_read(mut self, tid: Tid, read_counter: impl FnOnce() -> u64) -> io::Result<bool> {
        const RAX: usize = 10;
        const RCX: usize = 11;
        const RDX: usize = 12;
        let length = match super::memory::read_array(tid, self.0[layout::INSTRUCTION_POINTER]) {
            Ok([0x0f, 0x31, _]) => 2,
            Ok([0x0f, 0x01, 0xf9]) => {
                self.0[RCX] = 0;
                3
            }
            _ => return Ok(false),
        };
        let counter = read_counter();
        self.0[RAX] = counter & 0xffff_ffff;
        self.0[RDX] = counter >> 32;
        self.0[layout::INSTRUCTION_POINTER] += length;
        self.write(tid).map(|()| true)
    }

    #[cfg(target_arch = "aarch64")]
    pub fn emulate_counter_read(self, _: Tid, _: impl FnOnce() -> u64) -> io::Result<bool> {
        Ok(false)
    }
}
