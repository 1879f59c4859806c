//! Read buffers. They belong to the worker; a connection has one only until its bytes are written.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory::{Memory, Pressure};

/// Large enough that a wake-up's worth of ordinary requests takes one read and one write.
const LARGE_BYTES: usize = 256 * 1024;
/// When this many large buffers wait on slow peers, further reads use small ones.
const MAX_LARGE_LENT: usize = 32;
const SMALL_BYTES: usize = 16 * 1024;
/// For when memory is short: 10,000 connections that are all held up both ways then take 20 MB.
const TINY_BYTES: usize = 1024;
const MAX_POOLED: usize = 8;

static LARGE_LENT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static POOL: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// Dereferences to the bytes that were read into it.
pub struct Chunk {
    storage: Box<[u8]>,
    filled: usize,
}

impl Chunk {
    pub fn take(memory: &Memory) -> Self {
        let storage = if LARGE_LENT.load(Relaxed) < MAX_LARGE_LENT {
            LARGE_LENT.fetch_add(1, Relaxed);
            POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; LARGE_BYTES].into())
        } else {
            vec![0; if memory.taking(SMALL_BYTES) < Pressure::OnDetail { SMALL_BYTES } else { TINY_BYTES }].into()
        };
        Self { storage, filled: 0 }
    }

    pub fn space(&mut self, limit: usize) -> &mut [u8] {
        let size = limit.min(self.storage.len());
        &mut self.storage[..size]
    }

    pub fn set_filled(&mut self, filled: usize) {
        self.filled = filled.min(self.storage.len());
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[..self.filled]
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.storage.len() == LARGE_BYTES {
            LARGE_LENT.fetch_sub(1, Relaxed);
            // The pool is gone when a thread drops its last tasks on exit.
            let _ = POOL.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                if pool.len() < MAX_POOLED {
                    pool.push(std::mem::take(&mut self.storage));
                }
            });
        }
    }
}
