//! The framing of PostgreSQL's messages, and those that only a server sends, which the protocol's crate can't write.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::gateway::ending::{Ending, Result};
use crate::gateway::socket::Socket;

pub const PORT: u16 = 5432;
pub const PROTOCOL_3_0: u32 = 3 << 16;
/// The tag and the length.
pub const HEAD: usize = 5;
pub const MALFORMED: Ending = Ending::Violation("a message is malformed");

/// The next message's tag and its whole length, once its head has arrived.
pub fn head(socket: &Socket) -> Result<Option<(u8, usize)>> {
    let [tag, a, b, c, d, ..] = socket.input[..] else { return Ok(None) };
    match i32::from_be_bytes([a, b, c, d]) {
        length @ 4.. => Ok(Some((tag, length as usize + 1))),
        _ => Err(MALFORMED),
    }
}

/// The next message with its head.
pub async fn receive(socket: &mut Socket, longest: usize) -> Result<Bytes> {
    socket.receive(HEAD).await?;
    let (_, length) =
        head(socket)?.filter(|(_, length)| *length <= longest).ok_or(Ending::Violation("a message is too long"))?;
    socket.receive(length).await?;
    Ok(socket.input.copy_to_bytes(length))
}

/// Takes a string off the front of `body`.
pub fn string<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = body.iter().position(|byte| *byte == 0).ok_or(MALFORMED)?;
    let text = &body[..length];
    body.advance(length + 1);
    Ok(text)
}

pub fn write(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    out.put_u8(tag);
    out.put_u32(parts.iter().map(|part| part.len() as u32).sum::<u32>() + 4);
    parts.iter().for_each(|part| out.put_slice(part));
}

pub fn write_authentication(out: &mut BytesMut, kind: u32, data: &[u8]) {
    write(out, b'R', &[&kind.to_be_bytes(), data]);
}

pub fn write_ending(out: &mut BytesMut, ending: &Ending) {
    let code = match ending {
        Ending::Refused(message) => return out.put_slice(message),
        Ending::WrongPassword => "28P01",
        Ending::Denied(_) => "28000",
        Ending::Full | Ending::PoolBusy => "53300",
        Ending::NoServer => "57P03",
        Ending::Cancelled => "57014",
        Ending::Violation(_) => "08P01",
        Ending::ServerLost | Ending::ClientLeft => "08006",
        Ending::Immovable(_) | Ending::Unfinished | Ending::NotRestored(_) | Ending::Stopping | Ending::Killed => {
            "57P01"
        }
    };
    // Clients know the server's words for this.
    let text =
        if *ending == Ending::WrongPassword { "password authentication failed".into() } else { ending.to_string() };
    write(out, b'E', &[b"SFATAL\0VFATAL\0C", code.as_bytes(), b"\0M", text.as_bytes(), b"\0\0"]);
}

/// What a server says of a prepared statement whose columns have changed. Drivers know it by its routine, and prepare anew.
pub fn write_outdated(out: &mut BytesMut) {
    write(
        out,
        b'E',
        &[b"SERROR\0VERROR\0C0A000\0Mcached plan must not change result type\0RRevalidateCachedQuery\0\0"],
    );
}

/// One field of an error.
pub fn error_field(message: &[u8], kind: u8) -> &[u8] {
    let mut fields = message.get(HEAD..).unwrap_or_default().split(|byte| *byte == 0);
    fields.find_map(|field| field.strip_prefix(&[kind])).unwrap_or_default()
}

/// The values of a Bind, as far as `body` has them. It begins after the names.
pub fn bound_values(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let formats = body.try_get_u16().map_or(0, |count| usize::from(count) * 2);
    body = body.get(formats..).unwrap_or_default();
    (0..body.try_get_u16().unwrap_or(0)).map_while(move |_| {
        let length = usize::try_from(body.try_get_i32().ok()?).unwrap_or(0);
        let value;
        (value, body) = body.split_at_checked(length)?;
        Some(value)
    })
}
