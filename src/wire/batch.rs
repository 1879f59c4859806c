//! The header of a record batch: all that is ever read of the records.

use super::reader::{Parse, Reader};

pub(super) const HEADER_BYTES: usize = 61;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Batch {
    pub crc: u32,
    /// Milliseconds since the epoch by the client's clock, or -1.
    pub base_timestamp: i64,
    /// How much later its newest record was stamped, up to the most that fits.
    pub span_ms: u16,
    /// -1 unless the producer is idempotent, like the epoch and the sequence.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    /// 0 in the formats before Kafka 0.11, which do not state it.
    pub records: i32,
}

impl Batch {
    #[inline(always)]
    pub(super) fn from_header(header: &[u8]) -> Option<Self> {
        match header.get(16)? {
            2 => Self::current(header.first_chunk()?).ok(),
            magic => Self::legacy(header, *magic).ok(),
        }
    }

    #[inline(always)]
    fn current(header: &[u8; HEADER_BYTES]) -> Parse<Self> {
        let mut reader = Reader::new(header, 0);
        reader.take(17)?;
        let crc = reader.i32()?.cast_unsigned();
        reader.take(6)?;
        let base_timestamp = reader.i64()?;
        let span_ms = reader.i64()?.saturating_sub(base_timestamp).clamp(0, u16::MAX.into()) as u16;
        Ok(Self {
            crc,
            base_timestamp,
            span_ms,
            producer_id: reader.i64()?,
            producer_epoch: reader.i16()?,
            base_sequence: reader.i32()?,
            records: reader.i32()?,
        })
    }

    #[cold]
    fn legacy(header: &[u8], magic: u8) -> Parse<Self> {
        let mut reader = Reader::new(header, 0);
        reader.take(12)?;
        let crc = reader.i32()?.cast_unsigned();
        reader.take(2)?;
        let base_timestamp = if magic == 1 { reader.i64()? } else { -1 };
        Ok(Self { crc, base_timestamp, span_ms: 0, producer_id: -1, producer_epoch: -1, base_sequence: -1, records: 0 })
    }

    pub fn producer(&self) -> Option<i64> {
        (self.producer_id >= 0).then_some(self.producer_id)
    }

    /// Whether this batch carries the records that `earlier` began with.
    ///
    /// No one field decides. A rebuilt batch has a new CRC, an epoch bump resets the sequence,
    /// two batches can start in the same millisecond, and some clients hand a refused batch's
    /// sequence to other records.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let same_start = self.base_timestamp == earlier.base_timestamp;
        let same_numbering = (self.producer_id, self.producer_epoch) == (earlier.producer_id, earlier.producer_epoch);
        let later_in_sequence = same_numbering && self.base_sequence != earlier.base_sequence;
        same_start && !later_in_sequence && (self.crc == earlier.crc || self.base_timestamp > 0)
    }
}
