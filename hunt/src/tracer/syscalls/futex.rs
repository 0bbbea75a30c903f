//! Futexes, whose wait queues the tracer keeps in place of the kernel.

use std::io;

use libc::*;

use super::time::{Fraction, read_timeout};
use super::{Call, Disposition, fail_with};
use crate::tracer::state::{Cause, Resumption, ThreadState, Wait};
use crate::tracer::sys::Tid;
use crate::tracer::{Tracer, memory};

const ANY_BITSET: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FutexKey {
    Private {
        pid: Tid,
        address: u64,
    },
    /// Processes may map one futex at different addresses, which agree only in the offset within a page.
    Shared {
        page_offset: u64,
    },
}

impl FutexKey {
    fn create_shared(address: u64) -> Self {
        Self::Shared { page_offset: address % 4096 }
    }
}

/// Applies the operation encoded in `encoded` to `old_value`. Returns the new value and the comparison's result.
fn evaluate_wake_operation(encoded: u32, old_value: i32) -> (i32, bool) {
    let extract_signed = |shift: u32| ((encoded << (20 - shift)) as i32) >> 20;
    let is_shift = (encoded >> 28) as i32 & FUTEX_OP_OPARG_SHIFT != 0;
    let operand = if is_shift { 1 << (extract_signed(12) & 31) } else { extract_signed(12) };
    let new_value = match (encoded >> 28 & 7) as i32 {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old_value.wrapping_add(operand),
        FUTEX_OP_OR => old_value | operand,
        FUTEX_OP_ANDN => old_value & !operand,
        _ => old_value ^ operand,
    };
    let order = old_value.cmp(&extract_signed(0));
    let is_met = match (encoded >> 24 & 15) as i32 {
        FUTEX_OP_CMP_EQ => order.is_eq(),
        FUTEX_OP_CMP_NE => order.is_ne(),
        FUTEX_OP_CMP_LT => order.is_lt(),
        FUTEX_OP_CMP_LE => order.is_le(),
        FUTEX_OP_CMP_GT => order.is_gt(),
        _ => order.is_ge(),
    };
    (new_value, is_met)
}

impl Tracer {
    pub(super) fn handle_futex(&mut self, call: &Call) -> io::Result<Disposition> {
        let [address, operation, value, second_value, second_address, third_value] = call.args;
        let (operation, value, third_value) = (operation as i32, value as u32, third_value as u32);
        let get_key = |address| match operation & FUTEX_PRIVATE_FLAG {
            0 => FutexKey::create_shared(address),
            _ => FutexKey::Private { pid: call.pid, address },
        };
        let woken_count = match operation & FUTEX_CMD_MASK {
            FUTEX_WAIT => return self.wait_on_futex(call, get_key(address), ANY_BITSET),
            FUTEX_WAIT_BITSET => return self.wait_on_futex(call, get_key(address), third_value),
            FUTEX_WAKE => self.wake_futex(call.pid, get_key(address), address, value, ANY_BITSET),
            FUTEX_WAKE_BITSET => self.wake_futex(call.pid, get_key(address), address, value, third_value),
            FUTEX_CMP_REQUEUE if memory::read_u32(call.tid, address)? != third_value => {
                return Ok(fail_with(EAGAIN));
            }
            // Waking a thread in place of moving it is a spurious wake-up, which every user of a futex tolerates.
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => self.wake_futex(
                call.pid,
                get_key(address),
                address,
                value.saturating_add(second_value as u32),
                ANY_BITSET,
            ),
            FUTEX_WAKE_OP => {
                let old_value = memory::read_u32(call.tid, second_address)? as i32;
                let (new_value, is_met) = evaluate_wake_operation(third_value, old_value);
                memory::write_bytes(call.tid, second_address, &new_value.to_ne_bytes())?;
                let second_limit = if is_met { second_value as u32 } else { 0 };
                self.wake_futex(call.pid, get_key(address), address, value, ANY_BITSET)
                    + self.wake_futex(
                        call.pid,
                        get_key(second_address),
                        second_address,
                        second_limit,
                        ANY_BITSET,
                    )
            }
            _ => return self.handle_kernel_wait(call),
        };
        Ok(Disposition::Return(woken_count))
    }

    fn wait_on_futex(&mut self, call: &Call, key: FutexKey, bitset: u32) -> io::Result<Disposition> {
        let (address, operation, expected) = (call.args[0], call.args[1] as i32, call.args[2] as u32);
        match call.cause {
            Cause::Signal => return Ok(Disposition::Execute),
            Cause::Timeout => return Ok(fail_with(ETIMEDOUT)),
            // The thread was outside the wait queue, where it may have missed a wake-up.
            Cause::Retry => return Ok(Disposition::Return(0)),
            _ if memory::read_u32(call.tid, address)? != expected => return Ok(fail_with(EAGAIN)),
            _ => {}
        }
        let mut timeout = read_timeout(call, call.args[3], Fraction::Nanos)?;
        if operation & FUTEX_CMD_MASK == FUTEX_WAIT_BITSET {
            let clock_id =
                if operation & FUTEX_CLOCK_REALTIME == 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
            timeout = self.to_deadline(call, timeout, clock_id);
        }
        Ok(Disposition::Park(Wait::Futex { key, address, expected, bitset }, timeout))
    }

    /// Wakes up to `limit` waiters on the futex at `address` in the process `pid`, and returns their number.
    fn wake_futex(&mut self, pid: Tid, key: FutexKey, address: u64, limit: u32, bitset: u32) -> i64 {
        let group_id = self.processes[&pid].group;
        let may_cross_groups = self.side_effects.shared_state.is_some();
        let is_woken = |tid: &Tid| {
            let thread = &self.threads[tid];
            let ThreadState::Parked(Wait::Futex {
                address: own_address, expected, bitset: own_bitset, ..
            }) = thread.state
            else {
                return false;
            };
            let has_changed = || memory::read_u32(*tid, own_address).is_ok_and(|value| value != expected);
            let is_same_futex = match (thread.pid == pid, thread.group == group_id) {
                (true, _) => own_address == address,
                (false, true) => own_address == address || has_changed(),
                (false, false) => may_cross_groups && has_changed(),
            };
            is_same_futex && own_bitset & bitset != 0
        };
        // A waiter in another process may be on another futex, so it must not use up the limit.
        let limit = if matches!(key, FutexKey::Shared { .. }) { usize::MAX } else { limit as usize };
        let waiters = self.futex_waiters.get(&key).into_iter().flat_map(|waiters| waiters.values().copied());
        let woken_tids: Vec<Tid> = waiters.filter(is_woken).take(limit).collect();
        woken_tids.iter().for_each(|&tid| self.enqueue(tid, Resumption::Return(0)));
        woken_tids.len() as i64
    }

    /// Does what the kernel does at a thread's exit: clears `address` and wakes the threads that join it.
    pub(in crate::tracer) fn wake_joining_threads(&mut self, pid: Tid, address: u64) {
        if let Some(&other_tid) = self.processes[&pid].threads.values().next().filter(|_| address != 0) {
            // The memory is gone if the whole process is exiting.
            let _ = memory::write_bytes(other_tid, address, &[0; 4]);
            self.wake_futex(pid, FutexKey::create_shared(address), address, 1, ANY_BITSET);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wake_operation_decodes_signed_operands() {
        let encoded = FUTEX_OP(FUTEX_OP_ADD, -1, FUTEX_OP_CMP_GT, 1) as u32;
        assert_eq!(evaluate_wake_operation(encoded, 2), (1, true));
        assert_eq!(evaluate_wake_operation(encoded, 1), (0, false));
    }
}
