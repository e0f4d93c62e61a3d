//! The framing of MySQL's packets, and the few that the gateway reads or writes itself.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use mysql_common::constants::StatusFlags;
use mysql_common::io::ParseBuf;

use crate::gateway::ending::{Ending, Result};
use crate::gateway::socket::Socket;

pub const PORT: u16 = 3306;
/// The length and the sequence number.
pub const HEAD: usize = 4;
/// A packet of this length goes on in the next.
pub const FULL: usize = 0xff_ffff;
pub const MALFORMED: Ending = Ending::Violation("a packet is malformed");

pub const OK: u8 = 0;
pub const MORE_DATA: u8 = 1;
pub const UPLOAD: u8 = 0xfb;
pub const EOF: u8 = 0xfe;
pub const ERROR: u8 = 0xff;

pub const QUIT: u8 = 0x01;
pub const INIT_DB: u8 = 0x02;
pub const QUERY: u8 = 0x03;
pub const FIELD_LIST: u8 = 0x04;
pub const STATISTICS: u8 = 0x09;
pub const PROCESS_KILL: u8 = 0x0c;
pub const PING: u8 = 0x0e;
pub const PREPARE: u8 = 0x16;
pub const EXECUTE: u8 = 0x17;
pub const LONG_DATA: u8 = 0x18;
pub const CLOSE: u8 = 0x19;
pub const RESET_STATEMENT: u8 = 0x1a;
pub const SET_OPTION: u8 = 0x1b;
pub const FETCH: u8 = 0x1c;
pub const RESET_CONNECTION: u8 = 0x1f;

/// What caching_sha2_password says after `MORE_DATA`.
pub const PASSWORD_FITS: u8 = 3;
pub const SEND_PASSWORD: u8 = 4;

/// The length of the next packet's payload and its sequence number, once its head has arrived.
pub fn head(socket: &Socket) -> Option<(usize, u8)> {
    let [low, middle, high, sequence, ..] = socket.input[..] else { return None };
    Some((u32::from_le_bytes([low, middle, high, 0]) as usize, sequence))
}

/// The next packet's payload, and the sequence number of the one that follows it.
pub async fn receive(socket: &mut Socket, longest: usize) -> Result<(Bytes, u8)> {
    socket.receive(HEAD).await?;
    let (length, sequence) =
        head(socket).filter(|(length, _)| *length <= longest).ok_or(Ending::Violation("a packet is too long"))?;
    socket.receive(HEAD + length).await?;
    Ok((socket.input.copy_to_bytes(HEAD + length).split_off(HEAD), sequence.wrapping_add(1)))
}

pub fn write(out: &mut BytesMut, mut sequence: u8, parts: &[&[u8]]) {
    let payload = parts.concat();
    for packet in payload.chunks(FULL).chain(payload.len().is_multiple_of(FULL).then_some(&[][..])) {
        out.put_uint_le(packet.len() as u64, 3);
        out.put_u8(sequence);
        out.put_slice(packet);
        sequence = sequence.wrapping_add(1);
    }
}

pub fn write_ok(out: &mut BytesMut, sequence: u8, status: StatusFlags) {
    write(out, sequence, &[&[OK, 0, 0], &status.bits().to_le_bytes(), &[0, 0]]);
}

pub fn write_error(out: &mut BytesMut, sequence: u8, (code, state): (u16, &str), text: &str) {
    write(out, sequence, &[&[ERROR], &code.to_le_bytes(), b"#", state.as_bytes(), text.as_bytes()]);
}

pub fn write_ending(out: &mut BytesMut, sequence: u8, ending: &Ending) {
    let code = match ending {
        Ending::Refused(error) => return write(out, sequence, &[error]),
        Ending::WrongPassword | Ending::Denied(_) => {
            return write_error(out, sequence, (1045, "28000"), &format!("Access denied: {ending}"));
        }
        Ending::Full | Ending::PoolBusy => (1040, "08004"),
        Ending::Violation(_) => (1047, "08S01"),
        // The code of a server that shuts down, on which pools drop the connection.
        _ => (1053, "08S01"),
    };
    write_error(out, sequence, code, &ending.to_string());
}

pub fn error_code(payload: &[u8]) -> Option<u16> {
    if let [ERROR, low, high, ..] = payload { Some(u16::from_le_bytes([*low, *high])) } else { None }
}

/// How a statement ended.
pub struct Outcome {
    pub status: StatusFlags,
    pub has_warnings: bool,
    pub has_insert_id: bool,
}

/// `payload` may be only the beginning of a packet that has `length` bytes. A row can begin as an EOF does.
pub fn eof(payload: &[u8], length: usize) -> Option<Outcome> {
    let ([EOF, a, b, c, d, ..], ..9) = (payload, length) else { return None };
    let status = StatusFlags::from_bits_retain(u16::from_le_bytes([*c, *d]));
    Some(Outcome { status, has_warnings: [*a, *b] != [0, 0], has_insert_id: false })
}

pub fn ok(payload: &[u8]) -> Option<Outcome> {
    let mut fields = ParseBuf(payload.strip_prefix(&[OK])?);
    let (_rows, insert_id) = (fields.checked_eat_lenenc_int()?, fields.checked_eat_lenenc_int()?);
    let status = StatusFlags::from_bits_retain(fields.checked_eat_u16_le()?);
    Some(Outcome { status, has_warnings: fields.checked_eat_u16_le()? > 0, has_insert_id: insert_id > 0 })
}

/// The answer to a prepare: the statement's id, its number of parameters, and how many packets follow.
pub fn prepared(payload: &[u8]) -> Option<(u32, u16, u64)> {
    let mut fields = payload.strip_prefix(&[OK])?;
    let (id, columns, parameters) =
        (fields.try_get_u32_le().ok()?, fields.try_get_u16_le().ok()?, fields.try_get_u16_le().ok()?);
    let with_eof = |count: u16| u64::from(count) + u64::from(count > 0);
    Some((id, parameters, with_eof(columns) + with_eof(parameters)))
}
