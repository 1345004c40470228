//! A thread pool for jobs that last microseconds: workers spin briefly between jobs, then sleep.

use std::any::Any;
use std::hint::spin_loop;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem, process, ptr};

use crate::layout::share;

/// How long a thread spins before it gives up its core: longer than the gaps between a model's layers.
const SPIN_TIME: Duration = Duration::from_micros(150);

type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);
type Panic = Box<dyn Any + Send>;

/// A fixed number of threads, of which the caller is one.
///
/// Workers start with the first job, start again after a `fork`, and are joined on drop.
pub struct ThreadPool {
    threads: usize,
    /// Locked for the length of a job.
    crew: Mutex<Option<Crew>>,
    pub(crate) spares: crate::spare::Spares,
}

impl ThreadPool {
    /// A pool of `threads` threads, and at least one.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), crew: Mutex::new(None), spares: Default::default() }
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `job(task, thread)` once for each task in `0..tasks`, and returns when all are done.
    ///
    /// `thread` is below [`threads`](Self::threads), and no two of the job's tasks run with the same one at once. Each
    /// thread first takes its own contiguous share, so that it meets the same data from job to job, and then helps
    /// the others. If the pool is busy, the caller does all the tasks itself. A task's panic resumes in the caller.
    pub fn run(&self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        if tasks < 2 || self.threads == 1 || !self.try_share(tasks, &job) {
            (0..tasks).for_each(|task| job(task, 0));
        }
    }

    fn try_share(&self, tasks: usize, job: Job) -> bool {
        assert!(u32::try_from(tasks).is_ok(), "{tasks} tasks are too many for one job");
        let Ok(mut slot) = self.crew.try_lock() else { return false };
        // Asking for the process id is a system call, so it waits for a sign that the workers may be gone.
        slot.take_if(|crew| crew.is_quiet() && crew.was_forked());
        let panic = slot.get_or_insert_with(|| Crew::spawn(self.threads)).run(tasks, job);
        drop(slot);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
        true
    }
}

impl Default for ThreadPool {
    /// One thread for each CPU that the process may use, given its affinity and quota.
    fn default() -> Self {
        Self::new(thread::available_parallelism().map_or(1, usize::from))
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads).finish_non_exhaustive()
    }
}

/// The workers of one process.
struct Crew {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    process: u32,
    helped_last_time: bool,
}

impl Crew {
    fn spawn(threads: usize) -> Self {
        let board = Arc::new(Board { shares: (0..threads).map(|_| Share::default()).collect(), ..Board::default() });
        // The share of a worker that the system refuses to start is stolen by the others.
        let spawn = |thread| {
            let board = Arc::clone(&board);
            thread::Builder::new().name(format!("porcini-{thread}")).spawn(move || board.serve(thread)).ok()
        };
        let workers = (1..threads).filter_map(spawn).collect();
        Self { board, workers, process: process::id(), helped_last_time: true }
    }

    fn is_quiet(&self) -> bool {
        !self.helped_last_time || self.board.sleepers.load(Relaxed) > 0
    }

    fn was_forked(&self) -> bool {
        self.process != process::id()
    }

    fn run(&mut self, tasks: usize, job: Job) -> Option<Panic> {
        let board = &*self.board;
        board.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        board.unfinished.store(tasks, Relaxed);
        for (thread, own) in board.shares.iter().enumerate() {
            own.publish(share(tasks, board.shares.len(), thread));
        }
        self.announce();
        self.helped_last_time = board.work(0) < tasks;
        while !spin_until(|| board.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        board.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn announce(&self) {
        // Sequentially consistent with `Board::serve`: either we see the sleeper, or it sees the new epoch.
        self.board.epoch.fetch_add(1, SeqCst);
        if self.board.sleepers.load(SeqCst) > 0 {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.was_forked() {
            // These threads exist only in the parent process.
            mem::forget(mem::take(&mut self.workers));
            return;
        }
        self.board.closed.store(true, SeqCst);
        self.announce();
        for worker in self.workers.drain(..) {
            // A worker catches its tasks' panics, so there is no error to report.
            let _ = worker.join();
        }
    }
}

/// What the threads share.
#[derive(Default)]
struct Board {
    /// Points to the caller's [`Job`], which lives until `unfinished` is zero.
    job: AtomicPtr<()>,
    shares: Box<[Share]>,
    unfinished: AtomicUsize,
    /// Changes whenever there is something new to look at.
    epoch: AtomicUsize,
    sleepers: AtomicUsize,
    closed: AtomicBool,
    panic: Mutex<Option<Panic>>,
}

impl Board {
    /// A worker's life.
    fn serve(&self, thread: usize) {
        loop {
            let seen = self.epoch.load(SeqCst);
            if self.closed.load(SeqCst) {
                return;
            }
            self.work(thread);
            if !spin_until(|| self.epoch.load(Relaxed) != seen) {
                self.sleepers.fetch_add(1, SeqCst);
                while self.epoch.load(SeqCst) == seen {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Runs tasks until none is left to claim, and returns how many it ran.
    fn work(&self, thread: usize) -> usize {
        let mut done = 0;
        for owner in (thread..self.shares.len()).chain(0..thread) {
            while let Some(task) = self.shares[owner].claim(owner == thread) {
                // SAFETY: the job was stored before its shares were published, and its caller waits until the task
                // that we have just claimed is counted as finished.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(task, thread))) {
                    self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.fetch_sub(done, Release);
        }
        done
    }
}

/// One thread's unclaimed tasks, `start..end`, as the low and high halves of a word on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicU64);

impl Share {
    fn publish(&self, tasks: Range<usize>) {
        self.0.store(tasks.start as u64 | (tasks.end as u64) << 32, Release);
    }

    /// The owner claims from the front and thieves from the back, so that the owner's run stays contiguous.
    fn claim(&self, is_owner: bool) -> Option<usize> {
        let halves = |word: u64| (word as u32 as usize, (word >> 32) as usize);
        let shrink = |word| {
            let (start, end) = halves(word);
            (start < end).then(|| if is_owner { word + 1 } else { word - (1 << 32) })
        };
        let (start, end) = halves(self.0.fetch_update(AcqRel, Acquire, shrink).ok()?);
        Some(if is_owner { start } else { end - 1 })
    }
}

/// Spins until `ready`, or gives up after [`SPIN_TIME`].
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            spin_loop();
        }
        if started.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return false;
        }
    }
}
