//! One of a connection's two sockets, plain or under TLS.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, tcp};
use tokio_rustls::TlsStream;

use super::buffer::Chunk;
use crate::memory::Memory;
use crate::relay::socket::{self, PeerState};

/// Both directions use it from one task, so the lock is never contended.
type Tls = Mutex<TlsStream<TcpStream>>;

pub enum Transport {
    Plain(TcpStream),
    Tls(Box<Tls>),
}

impl Transport {
    pub fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self::Tls(Box::new(Mutex::new(stream.into())))
    }

    pub fn socket(&mut self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_mut().get_ref().0,
        }
    }

    pub(super) fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        match self {
            Self::Plain(socket) => {
                let (reader, writer) = socket.split();
                (Reader::Plain(reader), Writer::Plain(writer))
            }
            Self::Tls(stream) => (Reader::Tls(stream), Writer::Tls(stream)),
        }
    }
}

pub enum Reader<'a> {
    Plain(tcp::ReadHalf<'a>),
    Tls(&'a Tls),
}

impl Reader<'_> {
    /// An empty chunk is the end of the stream. No buffer is held while waiting, and `limit` is asked after the wait.
    pub fn read(
        &mut self,
        memory: &Memory,
        mut limit: impl FnMut() -> usize,
    ) -> impl Future<Output = io::Result<Chunk>> {
        poll_fn(move |cx| {
            if let Self::Plain(socket) = self {
                ready!(socket.as_ref().poll_read_ready(cx))?;
            }
            let mut chunk = Chunk::take(memory);
            let mut space = ReadBuf::new(chunk.space(limit()));
            let result = match self {
                Self::Plain(socket) => ready!(Pin::new(socket).poll_read(cx, &mut space)),
                Self::Tls(stream) => ready!(Pin::new(&mut *stream.lock()).poll_read(cx, &mut space)),
            };
            let filled = space.filled().len();
            chunk.set_filled(filled);
            Poll::Ready(match result {
                // Most Kafka clients close without TLS's own goodbye; frames show any truncation.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                _ => Ok(chunk),
            })
        })
    }

    pub fn peer_state(&self) -> PeerState {
        match self {
            Self::Plain(socket) => socket::peer_state(socket.as_ref()),
            Self::Tls(stream) => socket::peer_state(stream.lock().get_ref().0),
        }
    }

    #[cfg(target_os = "linux")]
    pub fn plain(&self) -> Option<&TcpStream> {
        if let Self::Plain(socket) = self { Some(socket.as_ref()) } else { None }
    }
}

pub enum Writer<'a> {
    Plain(tcp::WriteHalf<'a>),
    Tls(&'a Tls),
}

impl Writer<'_> {
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await,
            Self::Tls(stream) => {
                while !bytes.is_empty() {
                    let written = poll_fn(|cx| Pin::new(&mut *stream.lock()).poll_write(cx, bytes)).await?;
                    bytes = bytes.get(written..).filter(|_| written > 0).ok_or(io::ErrorKind::WriteZero)?;
                }
                poll_fn(|cx| Pin::new(&mut *stream.lock()).poll_flush(cx)).await
            }
        }
    }

    /// Hands bytes to the kernel to go out with the next write, if it can do so now. Returns how many.
    pub fn queue(&self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Plain(socket) => {
                use rustix::net::{SendFlags, send};
                match send(socket.as_ref(), bytes, SendFlags::MORE | SendFlags::NOSIGNAL) {
                    Err(rustix::io::Errno::AGAIN) => Ok(0),
                    sent => Ok(sent?),
                }
            }
            _ => Ok(0),
        }
    }

    pub async fn shutdown(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.shutdown().await,
            Self::Tls(stream) => poll_fn(|cx| Pin::new(&mut *stream.lock()).poll_shutdown(cx)).await,
        }
    }

    #[cfg(target_os = "linux")]
    pub fn plain(&self) -> Option<&TcpStream> {
        if let Self::Plain(socket) = self { Some(socket.as_ref()) } else { None }
    }
}
