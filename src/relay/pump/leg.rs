//! One of a connection's two sockets, plain or under TLS.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, tcp};
use tokio_rustls::TlsStream;

use super::buffer::Chunk;

type Tls = TlsStream<TcpStream>;

pub enum Leg {
    Plain(TcpStream),
    Tls(Box<Tls>),
}

impl Leg {
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }

    pub(super) fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        match self {
            Self::Plain(socket) => {
                let (reader, writer) = socket.split();
                (Reader::Plain(reader), Writer::Plain(writer))
            }
            Self::Tls(stream) => {
                let (reader, writer) = tokio::io::split(&mut **stream);
                (Reader::Tls(reader), Writer::Tls(writer))
            }
        }
    }
}

pub enum Reader<'a> {
    Plain(tcp::ReadHalf<'a>),
    Tls(tokio::io::ReadHalf<&'a mut Tls>),
}

impl Reader<'_> {
    /// An empty chunk is the end of the stream. No buffer is held while waiting.
    pub fn read(&mut self, limit: usize) -> impl Future<Output = io::Result<Chunk>> {
        poll_fn(move |cx| {
            if let Self::Plain(socket) = self {
                ready!(socket.as_ref().poll_read_ready(cx))?;
            }
            let mut chunk = Chunk::take();
            let mut space = ReadBuf::new(chunk.space(limit));
            let result = match self {
                Self::Plain(socket) => ready!(Pin::new(socket).poll_read(cx, &mut space)),
                Self::Tls(stream) => ready!(Pin::new(stream).poll_read(cx, &mut space)),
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

    /// Reads into a buffer's spare capacity, and returns how much: 0 at the end of the stream.
    pub async fn read_into(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read_buf(buffer).await,
            Self::Tls(stream) => stream.read_buf(buffer).await,
        }
    }

    #[cfg(target_os = "linux")]
    pub fn plain(&self) -> Option<&TcpStream> {
        if let Self::Plain(socket) = self { Some(socket.as_ref()) } else { None }
    }
}

pub enum Writer<'a> {
    Plain(tcp::WriteHalf<'a>),
    Tls(tokio::io::WriteHalf<&'a mut Tls>),
}

impl Writer<'_> {
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await,
            Self::Tls(stream) => {
                stream.write_all(bytes).await?;
                stream.flush().await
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
            Self::Tls(stream) => stream.shutdown().await,
        }
    }

    #[cfg(target_os = "linux")]
    pub fn plain(&self) -> Option<&TcpStream> {
        if let Self::Plain(socket) = self { Some(socket.as_ref()) } else { None }
    }
}
