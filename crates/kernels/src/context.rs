//! What every kernel is given, and how it shares out its work.

use std::ops::Range;

use crate::layout::share;
use crate::simd::MAX_LANES;
use crate::spare::Loan;
use crate::{Isa, ThreadPool, WeightStore};

/// The least work that repays handing a task to another thread: about two microseconds. Work is counted in
/// elements that are read, touched once and written.
pub(crate) const MIN_TASK_COST: usize = 16 * 1024;
/// The multiply-adds of a tile that take as long as one such element.
pub(crate) const MULTIPLY_ADDS_PER_COST: usize = 8;
/// Enough tasks that a thread which falls behind can be helped.
pub(crate) const TASKS_PER_THREAD: usize = 4;

/// The instruction set, the threads and the scratch memory that a kernel may use.
#[derive(Debug)]
pub struct Context<'a> {
    isa: Isa,
    pool: &'a ThreadPool,
    /// All of the pool's, or one inside a task.
    threads: usize,
    scratch: &'a mut [u8],
    pub(crate) store: Option<&'a dyn WeightStore>,
    /// Whether what it packs is used once.
    pub(crate) is_for_one_call: bool,
}

impl<'a> Context<'a> {
    /// A context over `scratch`, whose contents do not matter.
    ///
    /// # Panics
    /// If this CPU lacks `isa`, or `scratch` is neither empty nor aligned to 64 bytes.
    pub fn new(isa: Isa, pool: &'a ThreadPool, scratch: &'a mut [u8]) -> Self {
        assert!(isa.is_available(), "this CPU does not have {isa}");
        assert!(scratch.is_empty() || scratch.as_ptr().addr().is_multiple_of(64), "scratch must be 64-byte aligned");
        Self { isa, pool, threads: pool.threads(), scratch, store: None, is_for_one_call: false }
    }

    /// A context for packing one tensor of weights, whose packed forms are in `store` or should be.
    #[must_use]
    pub fn with_store(self, store: Option<&'a dyn WeightStore>) -> Self {
        Self { store, ..self }
    }

    /// The instruction set that kernels run on.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The number of threads that kernels may use.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `job(task, thread)` for each of `tasks`.
    pub(crate) fn run(&self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        if self.threads == 1 { (0..tasks).for_each(|task| job(task, 0)) } else { self.pool.run(tasks, job) }
    }

    /// The same machine with other scratch memory.
    pub(crate) fn with_scratch<'s>(&self, scratch: &'s mut [f32]) -> Context<'s>
    where
        'a: 's,
    {
        Context { scratch: bytemuck::cast_slice_mut(scratch), ..*self }
    }

    /// The same machine, for packing weights that will be used once.
    pub(crate) fn for_one_call(&self) -> Context<'_> {
        Context { scratch: &mut [], store: None, is_for_one_call: true, ..*self }
    }

    /// The same machine, for a task that has one thread.
    pub(crate) fn alone(&self) -> Context<'_> {
        Context { threads: 1, scratch: &mut [], ..*self }
    }

    /// Floats that hold anything, for the length of a call.
    pub(crate) fn borrow(&self, floats: usize) -> Loan {
        self.pool.spares.lend(floats * size_of::<f32>())
    }

    /// Floats that hold anything, for packed weights.
    pub(crate) fn memory_for_weights(&self, floats: usize) -> Loan {
        if self.is_for_one_call { self.borrow(floats) } else { Loan::kept(floats * size_of::<f32>()) }
    }

    /// Splits into the first `bytes` of scratch and a context that has none.
    pub(crate) fn take_scratch(&mut self, bytes: usize) -> (&mut [f32], Context<'a>) {
        assert!(bytes <= self.scratch.len(), "the kernel needs {bytes} bytes of scratch, not {}", self.scratch.len());
        let scratch = if bytes == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut self.scratch[..bytes]) };
        (
            scratch,
            Context {
                isa: self.isa,
                pool: self.pool,
                threads: self.threads,
                scratch: &mut [],
                store: None,
                is_for_one_call: false,
            },
        )
    }

    /// How many tasks a job of this cost should become.
    pub(crate) fn tasks_for(&self, cost: usize) -> usize {
        let (threads, worthwhile) = (self.threads(), cost / MIN_TASK_COST);
        if threads == 1 || worthwhile <= threads {
            worthwhile.clamp(1, threads)
        } else {
            (worthwhile / threads).min(TASKS_PER_THREAD) * threads
        }
    }

    /// Calls `job(range, thread)` on disjoint, non-empty ranges that cover `0..items`.
    pub(crate) fn for_each_range(&self, items: usize, item_cost: usize, job: impl Fn(Range<usize>, usize) + Sync) {
        let tasks = self.tasks_for(items.saturating_mul(item_cost)).min(items);
        self.run(tasks, |task, thread| job(share(items, tasks, task), thread));
    }

    /// Cuts `out` into items of `item_len`, the last of which may be short, and calls `job(range, part)` on disjoint
    /// ranges of items with their part of `out`.
    pub(crate) fn for_each_part<T: Send>(
        &self,
        out: &mut [T],
        item_len: usize,
        item_cost: usize,
        job: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) {
        if out.is_empty() {
            return;
        }
        let (len, out) = (out.len(), SharedMut::new(out));
        self.for_each_range(len.div_ceil(item_len), item_cost, |items, _| {
            // SAFETY: the ranges are disjoint.
            let part = unsafe { out.slice(items.start * item_len..len.min(items.end * item_len)) };
            job(items, part);
        });
    }
}

/// A job of several phases, cut into blocks of items whose intermediate results stay in the cache.
///
/// Either each thread takes whole blocks through all the phases alone, or all threads work on one block at a time.
pub(crate) struct Blocks {
    items: usize,
    count: usize,
    /// The blocks under way at once, if each is one thread's.
    at_once: Option<usize>,
    /// The floats of scratch that a block needs.
    len: usize,
}

impl Blocks {
    /// A block has at most `own` items if that is given, and is then one thread's, and else at most `shared`.
    pub(crate) fn new(items: usize, threads: usize, own: Option<usize>, shared: usize, floats_per_item: usize) -> Self {
        let count = match own {
            Some(limit) => items.div_ceil(limit.max(1)).next_multiple_of(threads).min(items),
            None => items.div_ceil(shared.max(1)),
        };
        Self { items, count, at_once: own.map(|_| threads), len: items.div_ceil(count.max(1)) * floats_per_item }
    }

    /// Gives each block more scratch, whatever its size.
    pub(crate) fn with_extra(self, floats: usize) -> Self {
        Self { len: self.len + floats, ..self }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.at_once.unwrap_or(1) * self.len.next_multiple_of(MAX_LANES) * size_of::<f32>()
    }

    /// Calls `job(cx, items, scratch)` for each block.
    pub(crate) fn run(&self, cx: &mut Context, job: impl Fn(&Context, Range<usize>, &mut [f32]) + Sync) {
        let ((scratch, cx), len) = (cx.take_scratch(self.scratch_bytes()), self.len.next_multiple_of(MAX_LANES));
        let block = |index| share(self.items, self.count, index);
        if self.at_once.is_none() {
            return (0..self.count).for_each(|index| job(&cx, block(index), scratch));
        }
        let (scratch, alone) = (SharedMut::new(scratch), cx.alone());
        cx.run(self.count, |index, thread| {
            // SAFETY: no two tasks run with the same thread number at once.
            let scratch = unsafe { scratch.slice(thread * len..(thread + 1) * len) };
            job(&alone, block(index), scratch);
        });
    }
}

/// A mutable slice that several tasks write to, each in places of its own.
#[derive(Clone, Copy)]
pub(crate) struct SharedMut<'a, T> {
    start: *mut T,
    len: usize,
    borrow: std::marker::PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through `unsafe` code, which keeps the threads apart.
unsafe impl<T: Send> Sync for SharedMut<'_, T> {}

impl<'a, T> SharedMut<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: std::marker::PhantomData }
    }

    /// The address of element `offset`.
    pub(crate) fn at(&self, offset: usize) -> *mut T {
        self.start.wrapping_add(offset)
    }

    /// # Safety
    /// Nothing else may use `range` while the result lives.
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.at(range.start), range.len()) }
    }
}
