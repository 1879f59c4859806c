//! A closed-loop driver and the sink that answers it, on one thread.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::statistics::Samples;
use crate::support::free_ports;
use crate::workload::Workload;

pub const ROUND: Duration = Duration::from_secs(1);

type Exchanges = Arc<Vec<(Vec<u8>, Vec<u8>)>>;

pub struct Load {
    pub runtime: Runtime,
    pub sink_port: u16,
    answers: Arc<Mutex<Exchanges>>,
}

impl Load {
    /// With an `identity`, the sink speaks TLS.
    pub fn start(identity: Option<&Path>) -> Self {
        let mut second_core = CpuSet::new();
        second_core.set(1);
        sched_setaffinity(None, &second_core).expect("the benchmark needs two cores");
        let (runtime, sink_port) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), free_ports(1));
        let (listener, answers) = (
            runtime.block_on(TcpListener::bind(("127.0.0.1", sink_port))).unwrap(),
            Arc::<Mutex<Exchanges>>::default(),
        );
        let (acceptor, current) = (identity.map(acceptor), Arc::clone(&answers));
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (acceptor, exchanges) = (acceptor.clone(), Arc::clone(&current.lock().unwrap()));
                tokio::spawn(async move {
                    match acceptor {
                        Some(acceptor) => answer(acceptor.accept(stream).await?, exchanges).await,
                        None => answer(stream, exchanges).await,
                    }
                });
            }
        });
        Self { runtime, sink_port, answers }
    }

    /// Opens the workload's connections, and has each make one exchange.
    pub fn connect(&self, workload: &Workload, port: u16) -> Vec<TcpStream> {
        *self.answers.lock().unwrap() = Arc::clone(&workload.exchanges);
        let open = async |index: usize| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            stream.set_nodelay(true).unwrap();
            exchange(
                &mut stream,
                &workload.exchanges[if workload.pinned { index % workload.exchanges.len() } else { 0 }],
            )
            .await;
            stream
        };
        (0..workload.connections).map(|index| self.runtime.block_on(open(index))).collect()
    }

    /// Returns each request's round trip, in microseconds.
    pub fn drive(&self, workload: &Workload, streams: Vec<TcpStream>, time: Duration) -> Samples {
        let until = Instant::now() + time;
        self.runtime.block_on(async {
            let mut drivers = JoinSet::new();
            for (index, stream) in streams.into_iter().enumerate() {
                let workload = workload.clone();
                if workload.blocking {
                    let stream = stream.into_std().unwrap();
                    drivers.spawn_blocking(move || drive_blocking(stream, &workload, until));
                } else {
                    drivers.spawn(drive(stream, workload, index, until));
                }
            }
            Samples(drivers.join_all().await.concat())
        })
    }
}

pub async fn exchange(stream: &mut TcpStream, (request, response): &(Vec<u8>, Vec<u8>)) {
    stream.write_all(request).await.unwrap();
    stream.read_exact(&mut vec![0; response.len()]).await.unwrap();
}

async fn drive(mut stream: TcpStream, workload: Workload, index: usize, until: Instant) -> Vec<f64> {
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::with_capacity(workload.exchanges[0].1.len().clamp(4096, 256 << 10), reader);
    let (mut out, mut round_trips, mut next) =
        (VecDeque::new(), Vec::new(), index * workload.exchanges.len() / workload.connections);
    loop {
        while out.len() < workload.in_flight && Instant::now() < until {
            let (request, response) = &workload.exchanges[next % workload.exchanges.len()];
            next += usize::from(!workload.pinned);
            out.push_back((Instant::now(), response.len()));
            writer.write_all(request).await.unwrap();
        }
        let Some((sent, size)) = out.pop_front() else { return round_trips };
        discard(&mut reader, size).await.unwrap();
        round_trips.push(sent.elapsed().as_secs_f64() * 1e6);
    }
}

fn drive_blocking(mut stream: std::net::TcpStream, workload: &Workload, until: Instant) -> Vec<f64> {
    use std::io::{Read, Write};
    stream.set_nonblocking(false).unwrap();
    let ((request, response), mut out, mut round_trips) = (&workload.exchanges[0], VecDeque::new(), Vec::new());
    loop {
        while out.len() < workload.in_flight && Instant::now() < until {
            out.push_back(Instant::now());
            stream.write_all(request).unwrap();
        }
        let Some(sent) = out.pop_front() else { return round_trips };
        stream.read_exact(&mut vec![0; response.len()]).unwrap();
        round_trips.push(sent.elapsed().as_secs_f64() * 1e6);
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, exchanges: Exchanges) -> std::io::Result<()> {
    let mut stream = BufReader::with_capacity((exchanges[0].0.len() * 5).clamp(4096, 256 << 10), stream);
    loop {
        let (size, _api_and_version, correlation) =
            (stream.read_u32().await?, stream.read_u32().await?, stream.read_u32().await?);
        discard(&mut stream, size as usize - 8).await?;
        stream.write_all(&exchanges[correlation as usize].1).await?;
        stream.flush().await?;
    }
}

async fn discard(reader: &mut BufReader<impl AsyncRead + Unpin>, mut count: usize) -> std::io::Result<()> {
    while count > 0 {
        let available = reader.fill_buf().await?.len().min(count);
        if available == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        reader.consume(available);
        count -= available;
    }
    Ok(())
}

fn acceptor(identity: &Path) -> TlsAcceptor {
    let builder = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Arc::new(
        builder
            .with_single_cert(
                vec![CertificateDer::from_pem_file(identity).unwrap()],
                PrivateKeyDer::from_pem_file(identity).unwrap(),
            )
            .unwrap(),
    )
    .into()
}
