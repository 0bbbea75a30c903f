//! Replaces a program's vDSO, through which it would read the real clock with no system call.
//!
//! Runtimes read the monotonic clock thousands of times, and a stop for each read would double their start-up time.
//! So the replacement serves a short run of instants that the tracer has granted, and makes the system call otherwise.
//! Without it, as on other architectures, the program has no vDSO and every read stops.

use std::io;
use std::sync::{LazyLock, OnceLock};

use libc::*;

use super::injection::Injector;
use super::registers::Registers;
use super::sys::Tid;
use super::{Tracer, memory};

/// Far from where the kernel, sanitizers and runtimes place their mappings.
const IMAGE_ADDRESS: u64 = 0x7e80_0000_0000;
/// The next page holds four words: seconds, next nanoseconds, limit of the nanoseconds, and step.
const GRANT_ADDRESS: u64 = IMAGE_ADDRESS + 0x1000;
const GRANTED_READS: u64 = 256;
/// A busy wait, whose reads take longer than this, gets no grant.
const MAX_GRANTED_STEP_NS: u64 = 256;

const DYNAMIC_OFFSET: u64 = 0x100;
const HASH_OFFSET: u64 = 0x1a0;
const SYMBOLS_OFFSET: u64 = 0x1c0;
const STRINGS_OFFSET: u64 = 0x200;
const VERSIONS_OFFSET: u64 = 0x240;
const CODE_OFFSET: u64 = 0x280;
const STRINGS: &[u8] = b"\0__vdso_clock_gettime\0LINUX_2.6\0";

/// `clock_gettime(edi, rsi)` for x86-64.
fn assemble_clock_gettime() -> Vec<u8> {
    [
        &[0x83, 0xff, 0x01][..], // cmp edi, CLOCK_MONOTONIC
        &[0x75, 0x29],           // jne system_call
        &[0x48, 0xba],           // mov rdx, GRANT_ADDRESS
        &GRANT_ADDRESS.to_le_bytes(),
        &[0x48, 0x8b, 0x42, 0x08], // mov rax, [rdx + 8]
        &[0x48, 0x3b, 0x42, 0x10], // cmp rax, [rdx + 16]
        &[0x73, 0x15],             // jae system_call
        &[0x48, 0x89, 0x46, 0x08], // mov [rsi + 8], rax
        &[0x48, 0x03, 0x42, 0x18], // add rax, [rdx + 24]
        &[0x48, 0x89, 0x42, 0x08], // mov [rdx + 8], rax
        &[0x48, 0x8b, 0x02],       // mov rax, [rdx]
        &[0x48, 0x89, 0x06],       // mov [rsi], rax
        &[0x31, 0xc0, 0xc3],       // xor eax, eax; ret
        &[0xb8, 0xe4, 0, 0, 0],    // system_call: mov eax, SYS_clock_gettime
        &[0x0f, 0x05, 0xc3],       // syscall; ret
    ]
    .concat()
}

/// A shared object with one function and no section.
static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let code = assemble_clock_gettime();
    let mut image = vec![0; CODE_OFFSET as usize];
    let mut write_words = |offset: u64, words: &[u64]| {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        image[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
    };
    // The header: a 64-bit little-endian ET_DYN for x86-64, with two program headers at offset 64.
    write_words(
        0,
        &[0x0001_0102_464c_457f, 0, 0x0000_0001_003e_0003, 0, 64, 0, 0x0038_0040 << 32, 0x0040_0002],
    );
    write_words(64, &[u64::from(PT_LOAD) | 5 << 32, 0, 0, 0, 0x1000, 0x1000, 0x1000]);
    write_words(
        120,
        &[u64::from(PT_DYNAMIC) | 4 << 32, DYNAMIC_OFFSET, DYNAMIC_OFFSET, DYNAMIC_OFFSET, 144, 144, 8],
    );
    // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ and DT_SYMENT.
    write_words(
        DYNAMIC_OFFSET,
        &[4, HASH_OFFSET, 5, STRINGS_OFFSET, 6, SYMBOLS_OFFSET, 10, STRINGS.len() as u64, 11, 24],
    );
    // DT_VERDEF, DT_VERDEFNUM and DT_VERSYM. Go requires a version.
    write_words(
        DYNAMIC_OFFSET + 80,
        &[0x6fff_fffc, VERSIONS_OFFSET, 0x6fff_fffd, 1, 0x6fff_fff0, VERSIONS_OFFSET + 32],
    );
    // Version 2, with the hash of the name at offset 22, and then the version of each symbol.
    write_words(VERSIONS_OFFSET, &[1 | 2 << 32 | 1 << 48, 0x03ae_75f6 | 20 << 32, 22 << 32, 0, 2 << 16]);
    // One bucket, which holds symbol 1 of 2.
    write_words(HASH_OFFSET, &[1 | 2 << 32, 1]);
    // Symbol 1: the name at offset 1, a global function, in section 1.
    write_words(SYMBOLS_OFFSET + 24, &[1 | 0x12 << 32 | 1 << 48, CODE_OFFSET, code.len() as u64]);
    image[STRINGS_OFFSET as usize..][..STRINGS.len()].copy_from_slice(STRINGS);
    image.extend(code);
    image
});

/// Maps the replacement into a process that is stopped after `exec`. Returns its address, if that is possible.
pub fn install(pid: Tid, kernel_vdso_address: u64, is_inside_exec: bool) -> io::Result<Option<u64>> {
    // The kernel's own vDSO provides the instruction for the injected call.
    static SYSCALL_OFFSET: OnceLock<Option<usize>> = OnceLock::new();
    let find_instruction = || {
        memory::read_bytes(pid, kernel_vdso_address, 0x1000)
            .ok()?
            .windows(2)
            .position(|bytes| bytes == [0x0f, 0x05])
    };
    let Some(offset) = SYSCALL_OFFSET.get_or_init(find_instruction).filter(|_| cfg!(target_arch = "x86_64"))
    else {
        return Ok(None);
    };
    if is_inside_exec {
        Injector::new(pid, Registers::default(), false).step_to_boundary()?;
    }
    let registers = Registers::read(pid)?;
    let mut injector =
        Injector::new(pid, registers.after_syscall_at(kernel_vdso_address + offset as u64), false);
    let (protection, flags) =
        (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
    let address =
        injector.call(SYS_mmap, &[IMAGE_ADDRESS, 0x2000, protection as u64, flags as u64, u64::MAX, 0]).ok();
    registers.write(pid)?;
    let address = address.filter(|&address| address == IMAGE_ADDRESS);
    address.map(|address| memory::write_bytes(pid, address, &IMAGE).map(|()| address)).transpose()
}

impl Tracer {
    /// Lets the running thread take the instants that follow `monotonic_ns` without stopping. Returns their number.
    pub(super) fn grant_clock_reads(&mut self, tid: Tid, monotonic_ns: u64, step_ns: u64) -> io::Result<u64> {
        let thread = &self.threads[&tid];
        if !self.processes[&thread.pid].has_vdso
            || step_ns > MAX_GRANTED_STEP_NS
            || self.running_since.is_some()
        {
            return Ok(0);
        }
        let data = &mut self.groups[thread.group].data;
        let step_ns = step_ns.next_multiple_of(data.settings.clock.modulus);
        let first_ns = monotonic_ns % 1_000_000_000 + step_ns;
        let limit_ns = (first_ns + GRANTED_READS * step_ns).min(1_000_000_000);
        data.clock.read_nanos(self.now_ms, GRANTED_READS * step_ns);
        self.clock_grantee = Some(tid);
        memory::write_words(tid, GRANT_ADDRESS, [monotonic_ns / 1_000_000_000, first_ns, limit_ns, step_ns])?;
        Ok(GRANTED_READS)
    }

    /// Withdraws the grant before another thread runs or the time changes.
    pub(super) fn revoke_clock_reads(&mut self) {
        if let Some(tid) = self.clock_grantee.take() {
            // The thread may have exited.
            let _ = memory::write_words(tid, GRANT_ADDRESS + 16, [0]);
        }
    }
}
