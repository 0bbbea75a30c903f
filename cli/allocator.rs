//! The program's allocator.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives freed memory back to the system from now on.
///
/// mimalloc does so only during later allocations, so a server that falls idle would keep it: 53 MB after
/// loading a list that needs 30 MB. It has no safe call for this.
#[expect(unsafe_code)]
pub fn release_freed_memory() {
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_millis(100));
            // mimalloc ignores a thread that has never allocated.
            black_box(Box::new(0));
            // SAFETY: it takes no pointer, and any thread may call it at any time.
            unsafe { libmimalloc_sys::mi_collect(true) };
        }
    });
}
