//! Sockets that a test plays by hand, as a client or as a broker.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::frames::{decode_response, request, response};
use super::{PATIENCE, free_ports, wait_for};

pub struct Peer(pub TcpStream);

impl Peer {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub fn frame(&mut self) -> Vec<u8> {
        read_frame(&mut self.0).unwrap()
    }

    /// Sends bytes and checks that `to` gets the very same.
    #[track_caller]
    pub fn pass(&mut self, bytes: &[u8], to: &mut Peer) {
        let received = std::thread::scope(|scope| {
            scope.spawn(|| self.send(bytes));
            to.receive(bytes.len())
        });
        assert!(received == bytes, "the bytes were altered");
    }

    /// `Ok` for a FIN. It panics if more bytes come instead.
    #[track_caller]
    pub fn ending(&mut self) -> Result<(), ErrorKind> {
        self.0.read(&mut [0]).map(|count| assert_eq!(count, 0, "more bytes came")).map_err(|error| error.kind())
    }

    pub fn reset(self) {
        socket2::SockRef::from(&self.0).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }
}

pub fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame)?;
    frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}

pub struct Broker {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_at(("127.0.0.1", free_ports(1)))
    }

    pub fn start_at(address: impl ToSocketAddrs) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { address: listener.local_addr().unwrap(), listener }
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    #[track_caller]
    pub fn accept(&self) -> Peer {
        wait_for("a connection to the broker", || self.try_accept())
    }

    pub fn try_accept(&self) -> Option<Peer> {
        self.listener.accept().ok().map(|(stream, _)| Peer::new(stream))
    }

    pub fn was_dialled(&self) -> bool {
        self.listener.accept().is_ok()
    }

    /// Connects through the proxy's `port` and returns both ends.
    #[track_caller]
    pub fn link(&self, port: u16) -> Link {
        Link { client: Peer::connect(port), broker: self.accept() }
    }
}

pub struct Link {
    pub client: Peer,
    pub broker: Peer,
}

impl Link {
    /// Checks that both frames pass unchanged.
    #[track_caller]
    pub fn exchange(&mut self, request: &[u8], response: &[u8]) {
        self.client.pass(request, &mut self.broker);
        self.broker.pass(response, &mut self.client);
    }

    /// Returns the response as the client gets it.
    #[track_caller]
    pub fn ask(&mut self, request: &[u8], response: &[u8]) -> Vec<u8> {
        self.client.pass(request, &mut self.broker);
        std::thread::scope(|scope| {
            scope.spawn(|| self.broker.send(response));
            self.client.frame()
        })
    }

    #[track_caller]
    pub fn metadata(&mut self, client: &str, answer: &MetadataResponse) -> MetadataResponse {
        decode_response(12, &self.ask(&request(12, 7, client, &MetadataRequest::default()), &response(12, 7, answer)))
    }
}
