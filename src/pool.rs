//! Memory for batches and replies, mapped once and lent out in pieces.
//!
//! A [`Buffer`] has one owner and goes back when dropped, so memory cannot be reused while a batch or a
//! socket write still holds it. An empty pool means wait: it never grows. Pieces come in any size, so
//! that a thousand keyed partitions can each have a batch open in a few megabytes.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::rc::Rc;

use memmap2::{Advice, MmapMut, MmapRaw};
use offset_allocator::{Allocation, Allocator};

use crate::error::{Error, ErrorKind, Result};

/// Pieces are whole cache lines.
const UNIT: usize = 64;
/// Bounds the allocator's own table. A pool runs out of pieces first only if they average less than this.
const BYTES_PER_PIECE: usize = 1024;
const PIECES_MAX: usize = 16 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// In this project's tests, a buffer is overwritten when it comes back and checked when it is lent again. So a late
/// read by the kernel spoils a checksum, and a late write fails the check.
const POISONS: bool = cfg!(all(feature = "internals", debug_assertions));
/// What a page holds before its first use, so that one check serves for all of the pool.
const POISON: u8 = 0;

/// Clones lend from the same memory.
#[derive(Clone)]
pub(crate) struct Pool(Rc<Arena>);

struct Arena {
    memory: MmapRaw,
    allocator: RefCell<Allocator>,
    lent_bytes: Cell<usize>,
    oversize_lent: Cell<bool>,
}

impl Pool {
    /// Pages are touched only when used, and then from the shard's own core.
    pub fn new(bytes: usize) -> Result<Self> {
        let units = (bytes / UNIT).clamp(1, u32::MAX as usize / 2);
        let memory = MmapMut::map_anon(units * UNIT).map_err(|error| {
            let cause = format_args!("cannot reserve a pool of {bytes} bytes: {error}");
            Error::new(ErrorKind::Host, cause, "Lower buffer.memory and fetch.memory, or raise the memory limit")
        })?;
        if bytes >= 2 * HUGE_PAGE_BYTES {
            // Spares page faults and TLB misses. A kernel without transparent huge pages refuses, which does no harm.
            let _ = memory.advise(Advice::HugePage);
        }
        let pieces = (bytes / BYTES_PER_PIECE).clamp(64, PIECES_MAX);
        let allocator = RefCell::new(Allocator::with_max_allocs(units as u32, pieces as u32));
        Ok(Self(Rc::new(Arena {
            memory: memory.into(),
            allocator,
            lent_bytes: Cell::new(0),
            oversize_lent: Cell::new(false),
        })))
    }

    /// Lends `len` bytes with any contents, or nothing until other buffers come back.
    ///
    /// More than half of the pool might never be free in one piece. Such a buffer comes from the heap,
    /// one at a time; callers bound its size.
    pub fn take(&self, len: usize) -> Option<Buffer> {
        let arena = &self.0;
        let buffer = if len > self.capacity() / 2 {
            if arena.oversize_lent.replace(true) {
                return None;
            }
            Buffer::boxed(len, Home::Oversize(arena.clone()))
        } else {
            let piece = arena.allocator.borrow_mut().allocate(len.div_ceil(UNIT).max(1) as u32)?;
            let start = arena.memory.as_mut_ptr().wrapping_add(piece.offset as usize * UNIT);
            let bytes = NonNull::slice_from_raw_parts(NonNull::new(start)?, len);
            let buffer = Buffer { bytes, home: Home::Arena(arena.clone(), piece) };
            assert!(!POISONS || is_poisoned(&buffer), "memory was written to after it went back to its pool");
            buffer
        };
        arena.lent_bytes.set(arena.lent_bytes.get() + len);
        Some(buffer)
    }

    pub fn capacity(&self) -> usize {
        self.0.memory.len()
    }

    pub fn lent_bytes(&self) -> usize {
        self.0.lent_bytes.get()
    }

    /// Where the pool is mapped, which it stays for as long as any clone or buffer lives.
    pub fn addresses(&self) -> Range<*const u8> {
        let start = self.0.memory.as_ptr();
        start..start.wrapping_add(self.capacity())
    }
}

fn is_poisoned(bytes: &[u8]) -> bool {
    static PAGE: [u8; 4096] = [POISON; 4096];
    bytes.chunks(PAGE.len()).all(|chunk| *chunk == PAGE[..chunk.len()])
}

/// Bytes with one owner.
pub(crate) struct Buffer {
    bytes: NonNull<[u8]>,
    home: Home,
}

enum Home {
    Arena(Rc<Arena>, Allocation),
    Oversize(Rc<Arena>),
    Heap,
}

impl Buffer {
    /// A buffer outside any pool, for rare needs that must not wait.
    pub fn on_heap(len: usize) -> Self {
        Self::boxed(len, Home::Heap)
    }

    fn boxed(len: usize, home: Home) -> Self {
        Self { bytes: NonNull::from(Box::leak(vec![0; len].into_boxed_slice())), home }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and belong to this buffer alone: a leaked box, or a piece that the
        // allocator lends to no one else, of a mapping that `home` keeps alive.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` rules out other references.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if POISONS && matches!(self.home, Home::Arena(..)) {
            // SAFETY: the bytes are this buffer's own. Unlike `fill`, this is quick in a build that is not optimised.
            unsafe { self.as_mut_ptr().write_bytes(POISON, self.len()) };
        }
        if let Home::Arena(arena, _) | Home::Oversize(arena) = &self.home {
            arena.lent_bytes.set(arena.lent_bytes.get() - self.bytes.len());
        }
        match &self.home {
            Home::Arena(arena, piece) => return arena.allocator.borrow_mut().free(*piece),
            Home::Oversize(arena) => arena.oversize_lent.set(false),
            Home::Heap => {}
        }
        // SAFETY: outside an arena the bytes are the box that `boxed` leaked, and nothing else frees it.
        drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_pool_refuses_until_a_buffer_comes_back() {
        let pool = Pool::new(256 << 10).unwrap();
        let mut lent: Vec<_> = std::iter::from_fn(|| pool.take(64 << 10)).collect();
        assert_eq!((lent.len(), pool.lent_bytes()), (4, 256 << 10));
        lent.pop();
        assert!(pool.take(64 << 10).is_some());
    }

    #[test]
    fn only_one_oversize_buffer_is_lent_at_a_time() {
        let pool = Pool::new(64 << 10).unwrap();
        let first = pool.take(1 << 20).unwrap();
        assert!(pool.take(1 << 20).is_none());
        drop(first);
        assert_eq!(pool.take(1 << 20).unwrap().len(), 1 << 20);
    }

    #[test]
    fn buffers_never_overlap_and_all_come_back() {
        let pool = Pool::new(1 << 20).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut lent: Vec<(u8, Buffer)> = Vec::new();
        for _ in 0..5_000 {
            if let Some(mut buffer) = pool.take(random.usize(..20_000)) {
                let mark = random.u8(..);
                buffer.fill(mark);
                lent.push((mark, buffer));
            } else {
                let (mark, buffer) = lent.swap_remove(random.usize(..lent.len()));
                assert!(buffer.iter().all(|byte| *byte == mark));
            }
        }
        lent.clear();
        assert_eq!(pool.lent_bytes(), 0);
        assert!(pool.take(512 << 10).is_some());
    }
}
