//! Reads the packets of a pcap or pcapng stream.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReadError, PcapReader, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReadError, PcapNgReader};

/// Twice the largest packet that offloading makes.
const MAX_RECORD_BYTES: usize = 1 << 20;
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

#[derive(Debug, Clone, Copy)]
pub struct Packet<'a> {
    /// Since the Unix epoch.
    pub time: Duration,
    pub link: DataLink,
    pub bytes: &'a [u8],
    /// How many bytes the snap length cut off its end.
    pub snapped: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// It ends within a packet, as when it is still being written.
    CutShort,
    /// More follows what cannot be read.
    Damaged(String),
}

/// Whether a stream that begins with these four bytes is a capture.
pub fn is_capture(magic: &[u8]) -> bool {
    magic == PCAPNG_MAGIC
        || PCAP_MAGICS.iter().any(|known| magic == known.to_be_bytes() || magic == known.to_le_bytes())
}

/// Hands over each packet as soon as it has been read, until `take` has had enough.
pub fn read_packets(mut source: impl Read, take: impl FnMut(Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = magic.chain(source);
    match magic.as_slice() {
        [] => bail!("it is empty"),
        magic if magic == PCAPNG_MAGIC => read_pcapng(source, take),
        magic if is_capture(magic) => read_pcap(source, take),
        _ => bail!("it is neither pcap nor pcapng; make it with tcpdump -w"),
    }
}

fn read_pcap(source: impl Read, mut take: impl FnMut(Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    let mut reader = PcapReader::with_capacity(source, MAX_RECORD_BYTES).context("its header is cut short")?;
    let header = reader.header();
    let nanos_per_unit = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
    let failure = loop {
        let record = match reader.next_raw_packet() {
            None => return Ok(Ending::Whole),
            Some(Err(failure)) => break failure,
            Some(Ok(record)) => record,
        };
        let time = Duration::from_secs(record.ts_sec.into())
            + Duration::from_nanos(u64::from(record.ts_frac) * nanos_per_unit);
        if take(packet(time, header.datalink, &record.data, record.orig_len)).is_break() {
            return Ok(Ending::Whole);
        }
    };
    Ok(match failure {
        PcapReadError::Io(error) => ending(&error, reader.into_inner()),
        other => Ending::Damaged(other.to_string()),
    })
}

fn read_pcapng(source: impl Read, mut take: impl FnMut(Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    let mut reader =
        PcapNgReader::with_capacity(source, MAX_RECORD_BYTES).context("its header is cut short or damaged")?;
    let failure = loop {
        let (block, state) = match reader.next_block() {
            None => return Ok(Ending::Whole),
            Some(Err(failure)) => break failure,
            Some(Ok(read)) => read,
        };
        let (interface, time, bytes, length) = match &block {
            Block::EnhancedPacket(block) => (block.interface_id, block.timestamp, &block.data, block.original_len),
            Block::Packet(block) => (block.interface_id.into(), block.timestamp, &block.data, block.original_len),
            Block::SimplePacket(_) => return Ok(Ending::Damaged("a packet has no timestamp".to_owned())),
            _ => continue,
        };
        let Some(interface) = state.interfaces().get(interface as usize) else {
            return Ok(Ending::Damaged("a packet is of an interface that is not described".to_owned()));
        };
        if take(packet(time, interface.linktype, bytes, length)).is_break() {
            return Ok(Ending::Whole);
        }
    };
    Ok(match failure {
        PcapNgReadError::Io(error) => ending(&error, reader.into_inner()),
        other => Ending::Damaged(other.to_string()),
    })
}

fn packet(time: Duration, link: DataLink, bytes: &[u8], length: u32) -> Packet<'_> {
    Packet { time, link, bytes, snapped: (length as usize).min(MAX_RECORD_BYTES).saturating_sub(bytes.len()) }
}

/// The library also calls it the end of the file when a record does not fit its buffer.
fn ending(error: &io::Error, mut rest: impl Read) -> Ending {
    match error.kind() {
        io::ErrorKind::UnexpectedEof if rest.read_exact(&mut [0]).is_err() => Ending::CutShort,
        io::ErrorKind::UnexpectedEof => Ending::Damaged("a record claims to be over 1 MiB".to_owned()),
        _ => Ending::Damaged(error.to_string()),
    }
}
