//! Has glibc hand freed memory back to the kernel. Other C libraries do so by themselves.
#![allow(unsafe_code, reason = "a minute after a storm, the process held 237 of its peak of 247 MB without it")]

/// By default glibc raises its thresholds to the largest block that was ever freed, and then keeps up to 64 MiB spare
/// for each thread. Setting one of them ends that.
pub fn keep_no_reserve() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two numbers, and locks the allocator while it sets the one.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// Releases the free pages that lie between blocks which are still in use.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free blocks, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
