//! Takes a client from the greeting to a checked password.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse};
use mysql_common::proto::MySerialize;
use mysql_common::scramble::scramble_sha256;
use rand::distr::{Alphanumeric, SampleString};

use super::packets::{self, EOF, MALFORMED, MORE_DATA, PASSWORD_FITS, SEND_PASSWORD};
use super::session::{MySql, Profile};
use crate::gateway::conversation::{Arrival, DIRECT_ONLY, LONGEST_LOGIN_MESSAGE, Login, NEEDS_TLS, Reception};
use crate::gateway::ending::{Ending, Result};
use crate::gateway::registry::Proof;
use crate::gateway::settings::Loaded;
use crate::gateway::socket::Socket;

const PLUGIN: &[u8] = b"caching_sha2_password";
const UTF8MB4_0900_AI_CI: u8 = 255;
/// The length of a request for TLS, which is also how every login begins.
const FIXED_PART: usize = 32;

/// The server is asked for these if the client was, so that its answers can pass as they are. Compression, query
/// attributes and results without EOF are not offered.
const PASSED_ON: Flags = Flags::CLIENT_FOUND_ROWS
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_LOCAL_FILES)
    .union(Flags::CLIENT_IGNORE_SPACE)
    .union(Flags::CLIENT_INTERACTIVE)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS)
    .union(Flags::CLIENT_SESSION_TRACK);

pub async fn receive(client: &mut Socket, reception: Reception<'_>) -> Result<Arrival<MySql>> {
    let mut sequence = 0;
    let result = log_in(client, reception, &mut sequence).await;
    if let Err(ending) = &result {
        packets::write_ending(&mut client.output, sequence, ending);
    }
    result
}

async fn ask(client: &mut Socket, sequence: &mut u8, parts: &[&[u8]]) -> Result<bytes::Bytes> {
    packets::write(&mut client.output, *sequence, parts);
    let answer;
    (answer, *sequence) = packets::receive(client, LONGEST_LOGIN_MESSAGE).await?;
    Ok(answer)
}

fn greeting(session: u32, version: &str, nonce: &[u8]) -> Vec<u8> {
    let (first, second) = (std::array::from_fn(|at| nonce[at]), [&nonce[8..], b"\0"].concat());
    let (flags, status) =
        (Profile::ALWAYS | PASSED_ON | Flags::CLIENT_CONNECT_WITH_DB, StatusFlags::SERVER_STATUS_AUTOCOMMIT);
    let mut packet = Vec::new();
    HandshakePacket::new(
        10,
        version.as_bytes(),
        session,
        first,
        Some(second),
        flags,
        UTF8MB4_0900_AI_CI,
        status,
        Some(PLUGIN),
    )
    .serialize(&mut packet);
    packet
}

async fn log_in(client: &mut Socket, reception: Reception<'_>, sequence: &mut u8) -> Result<Arrival<MySql>> {
    let Reception { loaded, session, version } = reception;
    let nonce = Alphanumeric.sample_string(&mut rand::rng(), 20).into_bytes();
    let mut answer = ask(client, sequence, &[&greeting(session, version, &nonce)]).await?;
    let has_tls = answer.len() == FIXED_PART;
    if has_tls {
        client.accept_tls(loaded).await?;
        (answer, *sequence) = packets::receive(client, LONGEST_LOGIN_MESSAGE).await?;
    }
    let mut answer = answer.to_vec();
    let response = parse(&mut answer).ok_or(MALFORMED)?;
    // The server drops quotes from a name and converts its characters, and could so take it for another user's.
    let is_plain = |name: &&str| {
        name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.@$".contains(&byte))
    };
    let user = str::from_utf8(response.user()).ok().filter(is_plain).ok_or(DIRECT_ONLY)?.to_owned();
    let database = response.db_name().unwrap_or_default();
    let profile = Profile { flags: response.capabilities() & PASSED_ON, collation: response.collation(), database };
    let mut proof = response.scramble_buf().to_vec();
    if response.auth_plugin() != Some(&AuthPlugin::CachingSha2Password) {
        proof = ask(client, sequence, &[&[EOF], PLUGIN, b"\0", &nonce, b"\0"]).await?.into();
    }
    let password = check(client, sequence, (&user, &proof, &nonce), has_tls, loaded).await?;
    let (database, proof) = (String::from_utf8_lossy(database).into(), Proof::User(user.clone()));
    let session = MySql::new(&profile, user.clone(), *sequence);
    Ok(Arrival::Session(session, Login { user, database, profile: profile.to_bytes(), password, proof }))
}

/// Some clients flag attributes although none were asked for, and then send none.
fn parse(answer: &mut [u8]) -> Option<HandshakeResponse<'_>> {
    let flags = Flags::from_bits_retain(u32::from_le_bytes(*answer.first_chunk()?)) - Flags::CLIENT_CONNECT_ATTRS;
    answer[..4].copy_from_slice(&flags.bits().to_le_bytes());
    flags.contains(Flags::CLIENT_PROTOCOL_41).then(|| ParseBuf(answer).parse(()).ok())?
}

/// Gives the password of a user whom the operator doesn't manage.
async fn check(
    client: &mut Socket,
    sequence: &mut u8,
    (user, proof, nonce): (&str, &[u8], &[u8]),
    has_tls: bool,
    loaded: &Loaded,
) -> Result<Option<Vec<u8>>> {
    let known = loaded.settings.passwords.get(user);
    if loaded.settings.direct_only.contains(user) {
        return Err(DIRECT_ONLY);
    }
    if !has_tls && (loaded.settings.requires_tls || known.is_none()) {
        return Err(NEEDS_TLS);
    }
    let Some(passwords) = known else {
        if matches!(proof, [] | [0]) {
            return Ok(Some(Vec::new()));
        }
        let password = ask(client, sequence, &[&[MORE_DATA, SEND_PASSWORD]]).await?;
        return Ok(Some(password.strip_suffix(b"\0").unwrap_or(&password).into()));
    };
    let mut right = passwords.iter().filter_map(|password| scramble_sha256(nonce, password.as_bytes()));
    if !right.any(|right| verify_slices_are_equal(&right, proof).is_ok()) {
        return Err(Ending::WrongPassword);
    }
    packets::write(&mut client.output, *sequence, &[&[MORE_DATA, PASSWORD_FITS]]);
    *sequence = sequence.wrapping_add(1);
    Ok(None)
}
