//! Moves record bytes between sockets through a kernel pipe, without copying them to user space.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// The most that an unprivileged process may ask for by default.
const PIPE_BYTES: usize = 1024 * 1024;
/// A user's pipes share an allowance of about 64 MiB. Past this many, runs are copied instead.
const MAX_PIPES: usize = 32;
const MAX_POOLED: usize = 8;
/// After the kernel refused a pipe, this long passes before the next try.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// By default every segment that arrives wakes us. In a run it is known how much is coming, so the
/// kernel is asked to gather up to this much first.
const GATHER_BYTES: usize = 256 * 1024;
/// A sender that takes longer over it has its bytes passed on as they come.
const GATHER_FOR: Duration = Duration::from_millis(5);
const FLAGS: SpliceFlags = SpliceFlags::MOVE.union(SpliceFlags::NONBLOCK);

static PIPES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static POOL: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
    static REFUSED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Only an empty pipe goes back to the pool; dropping one discards what is in it.
pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    len: usize,
}

impl Pipe {
    fn take() -> Option<Self> {
        POOL.with_borrow_mut(Vec::pop).or_else(Self::create)
    }

    /// A pipe that cannot be enlarged costs about three times the CPU of copying, so it is not used.
    fn create() -> Option<Self> {
        if PIPES.load(Relaxed) >= MAX_PIPES || REFUSED_AT.get().is_some_and(|at| at.elapsed() < RETRY_AFTER) {
            return None;
        }
        let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
            .ok()
            .filter(|(_, writer)| fcntl_setpipe_size(writer, PIPE_BYTES).is_ok());
        REFUSED_AT.set(ends.is_none().then(Instant::now));
        let (reader, writer) = ends?;
        PIPES.fetch_add(1, Relaxed);
        Some(Self { reader, writer, len: 0 })
    }

    fn give_back(self) {
        POOL.with_borrow_mut(|pool| {
            if pool.len() < MAX_POOLED {
                pool.push(self);
            }
        });
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub async fn drain_into(mut self, socket: &TcpStream) -> io::Result<()> {
        while self.len > 0 {
            match socket
                .async_io(Interest::WRITABLE, || Ok(splice(&self.reader, None, socket, None, self.len, FLAGS)?))
                .await?
            {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                moved => self.len -= moved,
            }
        }
        self.give_back();
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Gathering {
    NotYet,
    /// The socket is readable only once it has this many bytes, or has ended.
    UpTo(usize),
    GivenUp,
}

/// A socket, for the length of one run of records.
pub struct Source<'a> {
    socket: &'a TcpStream,
    gathering: Gathering,
}

impl<'a> Source<'a> {
    pub fn new(socket: &'a TcpStream) -> Self {
        Self { socket, gathering: Gathering::NotYet }
    }

    /// Moves some of the `left` bytes into a pipe, which is empty at the end of the stream. `None` if no
    /// pipe can be had. No pipe is held while waiting.
    pub async fn fill(&mut self, left: usize) -> io::Result<Option<Pipe>> {
        let socket = self.socket;
        match socket.try_io(Interest::READABLE, || fill_now(socket, left)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            filled => return filled,
        }
        let filling = || socket.async_io(Interest::READABLE, || fill_now(socket, left));
        if self.gather(left.min(GATHER_BYTES))
            && let Ok(filled) = timeout(GATHER_FOR, filling()).await
        {
            return filled;
        }
        self.stop_gathering();
        filling().await
    }

    fn gather(&mut self, bytes: usize) -> bool {
        let wanted = Gathering::UpTo(bytes);
        if ![wanted, Gathering::GivenUp].contains(&self.gathering) && set_low_water_mark(self.socket, bytes) {
            self.gathering = wanted;
        }
        self.gathering == wanted
    }

    fn stop_gathering(&mut self) {
        if let Gathering::UpTo(_) = std::mem::replace(&mut self.gathering, Gathering::GivenUp) {
            set_low_water_mark(self.socket, 1);
        }
    }
}

impl Drop for Source<'_> {
    fn drop(&mut self) {
        self.stop_gathering();
    }
}

#[allow(unsafe_code, reason = "no socket library sets this option, and docs/architecture.md has what it saves")]
fn set_low_water_mark(socket: &TcpStream, bytes: usize) -> bool {
    let bytes = libc::c_int::try_from(bytes).unwrap_or(1);
    let (value, size) = (std::ptr::from_ref(&bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the descriptor is open while `socket` is borrowed, and the kernel only reads `size` bytes at `value`.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) == 0 }
}

fn fill_now(socket: &TcpStream, limit: usize) -> io::Result<Option<Pipe>> {
    let Some(mut pipe) = Pipe::take() else { return Ok(None) };
    match splice(socket, None, &pipe.writer, None, limit.min(PIPE_BYTES), FLAGS) {
        Ok(moved) => {
            pipe.len = moved;
            Ok(Some(pipe))
        }
        Err(error) => {
            pipe.give_back();
            // Some sandboxes have no splice for sockets.
            if matches!(error, rustix::io::Errno::INVAL | rustix::io::Errno::NOSYS | rustix::io::Errno::PERM) {
                Ok(None)
            } else {
                Err(error.into())
            }
        }
    }
}
