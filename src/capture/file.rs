//! Reads the packets of a pcap or pcapng stream.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pcap_file::pcap::{PcapParser, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReadError, PcapNgReader};
use pcap_file::{DataLink, Endianness};

/// Twice the largest packet that offloading makes.
const MAX_RECORD_BYTES: usize = 1 << 20;
const PCAP_HEADER_BYTES: usize = 24;
const RECORD_HEADER_BYTES: usize = 16;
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
pub fn read_packets(source: impl Read, mut take: impl FnMut(Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    read_files(source, |_, packet| take(packet))
}

/// The same, with the number of its file in a stream that holds several, as `cat` makes of a ring.
pub fn read_files(mut source: impl Read, take: impl FnMut(usize, Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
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

/// The library's own reader would take a second file's header for a packet.
fn read_pcap(source: impl Read, mut take: impl FnMut(usize, Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    let (mut source, mut bytes, mut file) = (BufReader::with_capacity(MAX_RECORD_BYTES / 16, source), Vec::new(), 0);
    let mut fill = |bytes: &mut Vec<u8>, length: usize| {
        let start = bytes.len();
        bytes.resize(length, 0);
        let had_more = !source.fill_buf().map_err(|error| Ending::Damaged(error.to_string()))?.is_empty();
        source.read_exact(&mut bytes[start..]).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof if start == 0 && !had_more => Ending::Whole,
            io::ErrorKind::UnexpectedEof => Ending::CutShort,
            _ => Ending::Damaged(error.to_string()),
        })
    };
    let header = fill(&mut bytes, PCAP_HEADER_BYTES).ok().and_then(|()| PcapParser::new(&bytes).ok());
    let (_, mut parser) = header.context("its header is cut short")?;
    let damaged = |cause: &str| Ending::Damaged(cause.to_owned());
    let mut next = || -> Result<(), Ending> {
        bytes.clear();
        fill(&mut bytes, RECORD_HEADER_BYTES)?;
        if is_capture(&bytes[..4]) {
            fill(&mut bytes, PCAP_HEADER_BYTES)?;
            (parser, file) =
                (PcapParser::new(&bytes).map_err(|_| damaged("a file of another format follows"))?.1, file + 1);
            return Ok(());
        }
        let (header, length) = (parser.header(), [bytes[8], bytes[9], bytes[10], bytes[11]]);
        let length = match header.endianness {
            Endianness::Big => u32::from_be_bytes(length),
            Endianness::Little => u32::from_le_bytes(length),
        };
        if length as usize > MAX_RECORD_BYTES {
            return Err(damaged("a record claims to be over 1 MiB"));
        }
        fill(&mut bytes, RECORD_HEADER_BYTES + length as usize)?;
        let (_, record) = parser.next_raw_packet(&bytes).map_err(|error| damaged(&error.to_string()))?;
        let nanos_per_unit = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
        let fraction = Duration::from_nanos(u64::from(record.ts_frac) * nanos_per_unit);
        // As when a file that was cut short is followed by another.
        if fraction > Duration::from_secs(1) || length == 0 {
            return Err(damaged("a record is no packet"));
        }
        let time = Duration::from_secs(record.ts_sec.into()) + fraction;
        let flow = take(file, packet(time, header.datalink, &record.data, record.orig_len));
        if flow.is_break() { Err(Ending::Whole) } else { Ok(()) }
    };
    loop {
        if let Err(ending) = next() {
            return Ok(ending);
        }
    }
}

fn read_pcapng(source: impl Read, mut take: impl FnMut(usize, Packet<'_>) -> ControlFlow<()>) -> Result<Ending> {
    let mut reader =
        PcapNgReader::with_capacity(source, MAX_RECORD_BYTES).context("its header is cut short or damaged")?;
    let mut file = 0;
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
            other => {
                file += usize::from(matches!(other, Block::SectionHeader(_)));
                continue;
            }
        };
        let Some(interface) = state.interfaces().get(interface as usize) else {
            return Ok(Ending::Damaged("a packet is of an interface that is not described".to_owned()));
        };
        if take(file, packet(time, interface.linktype, bytes, length)).is_break() {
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
