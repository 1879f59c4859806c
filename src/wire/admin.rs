//! The answers that only our own client reads. Each function takes a whole frame after its correlation
//! id, and gives `None` for one that is damaged.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::facts::short_text;
use super::reader::{Parse, Reader};
use super::{Api, BrokerId, ErrorCode};

/// What DescribeCluster gives for operations that it was not asked about, or does not know.
const OPERATIONS_OMITTED: i32 = i32::MIN;
const ALTER: i32 = 1 << 7;

#[derive(Debug, PartialEq)]
pub struct LoginStep {
    pub error: ErrorCode,
    pub message: String,
    pub bytes: Vec<u8>,
    /// Zero for a session that never expires.
    pub lifetime_ms: i64,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Quorum {
    pub error: ErrorCode,
    pub leader: Option<BrokerId>,
    pub voters: Vec<BrokerId>,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Registry {
    pub error: ErrorCode,
    pub fenced: Vec<BrokerId>,
    /// Whether we may alter the cluster, if the broker says.
    pub may_alter: Option<bool>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcomes {
    pub error: ErrorCode,
    pub partitions: Vec<((Arc<str>, i32), ErrorCode)>,
}

fn read<T>(frame: &[u8], flexible: bool, body: impl FnOnce(&mut Reader<'_>) -> Parse<T>) -> Option<T> {
    let mut reader = Reader::new(frame, 0);
    reader.flexible = flexible;
    reader.skip_tags().and_then(|()| body(&mut reader)).ok()
}

/// An array of structs. Nothing is reserved for its count, so a false one only runs out of bytes.
fn list<T>(reader: &mut Reader<'_>, mut entry: impl FnMut(&mut Reader<'_>) -> Parse<T>) -> Parse<Vec<T>> {
    (0..reader.length()?).map(|_| entry(reader).and_then(|read| reader.skip_tags().map(|()| read))).collect()
}

fn error(reader: &mut Reader<'_>) -> Parse<ErrorCode> {
    reader.i16().map(ErrorCode)
}

fn error_with_message(reader: &mut Reader<'_>) -> Parse<ErrorCode> {
    error(reader).and_then(|error| reader.string().map(|_| error))
}

/// ApiVersions, version 0.
pub fn versions(frame: &[u8]) -> Option<Vec<(Api, RangeInclusive<i16>)>> {
    read(frame, false, |reader| {
        error(reader)?;
        list(reader, |entry| Ok((Api(entry.i16()?), entry.i16()?..=entry.i16()?)))
    })
}

/// SaslHandshake, version 1.
pub fn mechanisms(frame: &[u8]) -> Option<(ErrorCode, Vec<String>)> {
    read(frame, false, |reader| Ok((error(reader)?, list(reader, |entry| entry.string().map(short_text))?)))
}

/// SaslAuthenticate, versions 0 and 1.
pub fn login_step(frame: &[u8], version: i16) -> Option<LoginStep> {
    read(frame, false, |reader| {
        let (error, message, length) = (error(reader)?, short_text(reader.string()?), reader.length()?);
        let bytes = reader.take(length)?.to_vec();
        Ok(LoginStep { error, message, bytes, lifetime_ms: if version >= 1 { reader.i64()? } else { 0 } })
    })
}

/// DescribeQuorum, version 0.
pub fn quorum(frame: &[u8]) -> Option<Quorum> {
    let replica = |entry: &mut Reader<'_>| entry.i32().and_then(|id| entry.i64().map(|_end_offset| BrokerId(id)));
    let partition = |entry: &mut Reader<'_>| {
        let (_index, error, leader) = (entry.i32()?, error(entry)?, BrokerId::from_wire(entry.i32()?));
        let (_epoch, _high_watermark) = (entry.i32()?, entry.i64()?);
        let (voters, _observers) = (list(entry, replica)?, list(entry, replica)?);
        Ok(Quorum { error, leader, voters })
    };
    read(frame, true, |reader| {
        let error = error(reader)?;
        let topics = list(reader, |topic| topic.string().and_then(|_| list(topic, partition)))?;
        let only = topics.into_iter().flatten().next().filter(|_| !error.is_error());
        Ok(only.unwrap_or(Quorum { error, ..Quorum::default() }))
    })
}

/// DescribeCluster, versions 0 to 2.
pub fn registry(frame: &[u8], version: i16) -> Option<Registry> {
    read(frame, true, |reader| {
        let (_throttle, error) = (reader.i32()?, error_with_message(reader)?);
        reader.pass_if(version >= 1, 1)?; // endpoint type
        let (_cluster_id, _controller) = (reader.string()?, reader.i32()?);
        let brokers = list(reader, |entry| {
            let (id, _host, _port, _rack) = (entry.i32()?, entry.string()?, entry.i32()?, entry.string()?);
            Ok((version >= 2 && entry.array()? != &[0]).then_some(BrokerId(id)))
        })?;
        let operations = Some(reader.i32()?).filter(|operations| *operations != OPERATIONS_OMITTED);
        let may_alter = operations.map(|operations| operations & ALTER != 0);
        Ok(Registry { error, fenced: brokers.into_iter().flatten().collect(), may_alter })
    })
}

/// AlterPartitionReassignments, version 0.
pub fn reassigned(frame: &[u8]) -> Option<Outcomes> {
    outcomes(frame, error_with_message, error_with_message)
}

/// ListPartitionReassignments, version 0.
pub fn reassigning(frame: &[u8]) -> Option<Outcomes> {
    outcomes(frame, error_with_message, |entry| {
        let (_replicas, _adding, _removing) = (entry.i32_array()?, entry.i32_array()?, entry.i32_array()?);
        Ok(ErrorCode::NONE)
    })
}

/// ElectLeaders, version 2.
pub fn elected(frame: &[u8]) -> Option<Outcomes> {
    outcomes(frame, error, error_with_message)
}

type Outcome = fn(&mut Reader<'_>) -> Parse<ErrorCode>;

fn outcomes(frame: &[u8], of_all: Outcome, of_partition: Outcome) -> Option<Outcomes> {
    read(frame, true, |reader| {
        let (_throttle, error) = (reader.i32()?, of_all(reader)?);
        let topics = list(reader, |topic| {
            let name = Arc::<str>::from(short_text(topic.string()?));
            list(topic, |entry| Ok(((Arc::clone(&name), entry.i32()?), of_partition(entry)?)))
        })?;
        Ok(Outcomes { error, partitions: topics.into_iter().flatten().collect() })
    })
}
