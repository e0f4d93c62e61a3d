//! Takes a binary log, and gives each transaction's id, where it is, and when it was committed.

use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use chrono::{DateTime, Utc};

use crate::protocol::Gtid;

pub const MAGIC: &[u8] = b"\xfebin";
const HEADER: usize = 19;
const LONGEST_DESCRIPTION: u64 = 4096;
const LONGEST_GTID: u64 = 256;

const STOP: u8 = 3;
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const GTID: u8 = 33;
const PREVIOUS_GTIDS: u8 = 35;
const TAGGED_GTID: u8 = 42;

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub gtid: Gtid,
    pub bytes: Range<u64>,
    /// On the primary that first committed it, so the same in each member's log.
    pub time: DateTime<Utc>,
}

pub struct Binlog<R> {
    reader: BufReader<R>,
    /// The two events that every log begins with. With `MAGIC` before them and transactions after, they make one.
    pub description: Vec<u8>,
    /// Where the next event begins. The reader is there too.
    pub offset: u64,
}

struct Header {
    seconds: u32,
    kind: u8,
    length: u64,
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a binary log is malformed")
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

/// Of an event that came over a connection.
pub fn id_of(event: &mysql_async::binlog::events::GtidEvent) -> Gtid {
    let tag = event.tag().map(|tag| format!(":{}", tag.as_str())).unwrap_or_default();
    Gtid { source: uuid(&event.sid()) + &tag, number: event.gno() }
}

/// One byte of flags, the UUID, and the number.
fn plain_id(body: &[u8]) -> Option<Gtid> {
    Some(Gtid { source: uuid(body.get(1..17)?), number: number(body.get(17..25)?) })
}

/// Takes a number off the front. Each low bit of its first byte that is set stands for one more byte.
fn varying_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.first()?.trailing_ones() as usize + 1;
    let encoded = bytes.split_off(..length)?;
    Some(if length == 9 { number(&encoded[1..]) } else { number(encoded) >> length })
}

/// Three numbers about the encoding, and then fields, each after its index: flags, the UUID, the number and the tag.
fn tagged_id(mut body: &[u8]) -> Option<Gtid> {
    let mut take = |count: usize| (0..count).map(|_| varying_number(&mut body)).collect::<Option<Vec<_>>>();
    take(6)?;
    let bytes = take(16)?.into_iter().map(|byte| u8::try_from(byte).ok()).collect::<Option<Vec<_>>>()?;
    let [_, signed, _, length] = take(4)?[..] else { return None };
    let tag = str::from_utf8(body.get(..usize::try_from(length).ok()?)?).ok()?;
    Some(Gtid { source: format!("{}:{tag}", uuid(&bytes)), number: signed >> 1 })
}

/// After the GTID and the logical clock come seven bytes of microseconds on this server. Their top bit says that
/// those on the first server follow.
fn commit_time(gtid: &Header, body: &[u8]) -> io::Result<DateTime<Utc>> {
    const TIMES: usize = 42;
    let micros = if gtid.kind == GTID {
        let time = |index: usize| body.get(TIMES + index * 7..TIMES + index * 7 + 7).map(number).ok_or_else(malformed);
        if time(0)? >> 55 == 1 { time(1)? } else { time(0)? }
    } else {
        u64::from(gtid.seconds) * 1_000_000
    };
    DateTime::from_timestamp_micros(micros.cast_signed()).ok_or_else(malformed)
}

impl<R: Read + Seek> Binlog<R> {
    pub fn open(file: R) -> io::Result<Self> {
        let mut log = Self { reader: BufReader::with_capacity(1 << 16, file), description: Vec::new(), offset: 4 };
        let mut magic = [0; 4];
        log.reader.read_exact(&mut magic)?;
        let header = log.peek()?.filter(|header| header.kind == FORMAT_DESCRIPTION && magic == MAGIC);
        let length = header.map(|header| header.length).filter(|length| *length <= LONGEST_DESCRIPTION);
        log.description = log.look_ahead(length.ok_or_else(malformed)?)?;
        // "In use", which the event's checksum leaves out.
        log.description[17] &= !1;
        log.jump_to(log.offset + log.description.len() as u64)?;
        let previous = log.peek()?.filter(|header| header.kind == PREVIOUS_GTIDS).ok_or_else(malformed)?;
        let previous = log.look_ahead(previous.length)?;
        log.description.extend(previous);
        Ok(log)
    }

    fn look_ahead(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = (&mut self.reader).take(length).read_to_end(&mut bytes)?;
        self.reader.seek_relative(-(read as u64).cast_signed())?;
        Ok(bytes)
    }

    /// `None` at the end of what is written.
    fn peek(&mut self) -> io::Result<Option<Header>> {
        let bytes = self.look_ahead(HEADER as u64)?;
        if bytes.len() < HEADER {
            return Ok(None);
        }
        let (seconds, length) = (number(&bytes[..4]).try_into().unwrap_or_default(), number(&bytes[9..13]));
        if length < HEADER as u64 { Err(malformed()) } else { Ok(Some(Header { seconds, kind: bytes[4], length })) }
    }

    fn skip(&mut self, header: &Header) -> io::Result<()> {
        self.offset += header.length;
        self.reader.seek_relative(header.length.cast_signed())
    }

    /// Only for a transaction that is known to be committed, since one that is being written looks whole.
    pub fn next_transaction(&mut self) -> io::Result<Option<Transaction>> {
        let gtid = loop {
            match self.peek()? {
                Some(header) if matches!(header.kind, GTID | TAGGED_GTID) => break header,
                Some(header) => self.skip(&header)?,
                None => return Ok(None),
            }
        };
        let event = self.look_ahead(gtid.length.min(LONGEST_GTID))?;
        let body = event.get(HEADER..).unwrap_or_default();
        let id = if gtid.kind == GTID { plain_id(body) } else { tagged_id(body) };
        let (start, id, time) = (self.offset, id.ok_or_else(malformed)?, commit_time(&gtid, body)?);
        self.skip(&gtid)?;
        while let Some(header) = self.peek()?.filter(|next| !matches!(next.kind, GTID | TAGGED_GTID | ROTATE | STOP)) {
            self.skip(&header)?;
        }
        Ok(Some(Transaction { gtid: id, bytes: start..self.offset, time }))
    }

    /// Gives the file, to read `bytes` from.
    pub fn into_range(self, bytes: &Range<u64>) -> io::Result<io::Take<R>> {
        let mut file = self.reader.into_inner();
        file.seek(SeekFrom::Start(bytes.start))?;
        Ok(file.take(bytes.end - bytes.start))
    }

    pub fn jump_to(&mut self, offset: u64) -> io::Result<()> {
        self.offset = self.reader.seek(SeekFrom::Start(offset))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn event(kind: u8, body: &[u8]) -> Vec<u8> {
        let length = u32::try_from(HEADER + body.len()).unwrap();
        [&[0; 4][..], &[kind], &[0; 4], &length.to_le_bytes(), &[0; 6], body].concat()
    }

    fn gtid(times: &[u64]) -> Vec<u8> {
        let times = times.iter().flat_map(|time| time.to_le_bytes().into_iter().take(7));
        event(GTID, &[0; 42].into_iter().chain(times).collect::<Vec<_>>())
    }

    fn read(bytes: &[u8]) -> io::Result<Vec<(Range<u64>, i64)>> {
        let mut log = Binlog::open(io::Cursor::new(bytes))?;
        let each = std::iter::from_fn(|| log.next_transaction().transpose());
        each.map(|found| found.map(|found| (found.bytes, found.time.timestamp_micros()))).collect()
    }

    fn sample() -> Vec<u8> {
        let (head, rows) = (event(FORMAT_DESCRIPTION, &[0; 7]), event(30, &[GTID; 81]));
        [
            MAGIC,
            &head,
            &event(PREVIOUS_GTIDS, &[0]),
            &gtid(&[5]),
            &rows,
            &gtid(&[9 | 1 << 55, 7]),
            &rows,
            &event(ROTATE, &[]),
        ]
        .concat()
    }

    #[test]
    fn a_transaction_reaches_to_the_next_and_has_its_first_servers_time() {
        assert_eq!(read(&sample()).unwrap(), [(50..218, 5), (218..393, 7)]);
    }

    #[test]
    fn a_damaged_log_gives_an_error_or_transactions_in_order() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let mut bytes = sample();
            let at = random.random_range(0..bytes.len());
            bytes[at] = random.random();
            bytes.truncate(random.random_range(0..bytes.len() * 2));
            let found = read(&bytes).unwrap_or_default();
            assert!(found.is_sorted_by(|(a, _), (b, _)| a.start < a.end && a.end <= b.start), "{bytes:?}");
        }
    }
}
