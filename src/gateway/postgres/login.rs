//! Takes a client from its first byte to a checked password.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};

use super::messages::{self, HEAD, MALFORMED, PROTOCOL_3_0, string, write_authentication};
use super::{Postgres, scram};
use crate::gateway::conversation::{Arrival, DIRECT_ONLY, LONGEST_LOGIN_MESSAGE, Login, NEEDS_TLS, Reception};
use crate::gateway::ending::{Ending, Result};
use crate::gateway::registry::{Cancel, Proof};
use crate::gateway::settings::Loaded;
use crate::gateway::socket::Socket;

const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
/// The first byte from a client that begins TLS without asking.
const TLS_HANDSHAKE: u8 = 0x16;
/// The server would cut a longer name, and so take it for another user's.
const LONGEST_NAME: usize = 63;

const CLEAR_PASSWORD: u32 = 3;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub async fn receive(
    client: &mut Socket,
    Reception { loaded, session, .. }: Reception<'_>,
) -> Result<Arrival<Postgres>> {
    client.receive(1).await?;
    let (mut has_tls, mut has_asked_for_gss) = (client.input[0] == TLS_HANDSHAKE, false);
    if has_tls {
        client.accept_tls(loaded).await?;
    }
    loop {
        client.receive(8).await?;
        let length = (&client.input[..]).get_u32() as usize;
        if !(8..=LONGEST_LOGIN_MESSAGE).contains(&length) {
            return Err(MALFORMED);
        }
        client.receive(length).await?;
        let mut body = client.input.copy_to_bytes(length).split_off(4);
        match body.get_u32() {
            TLS_REQUEST if !has_tls => {
                client.output.put_u8(b'S');
                client.flush().await?;
                client.accept_tls(loaded).await?;
                has_tls = true;
            }
            GSS_REQUEST if !has_tls && !has_asked_for_gss => {
                client.output.put_u8(b'N');
                has_asked_for_gss = true;
            }
            CANCEL_REQUEST if body.len() == 8 => {
                let (session, proof) = (body.get_u32(), Proof::Secret(body.get_u32()));
                return Ok(Arrival::Cancel(Cancel { session, proof, ends_session: false }));
            }
            version if version >> 16 == 3 => {
                let (mut login, secret) = start(client, version, &body)?;
                login.password = authenticate(client, &login.user, has_tls, loaded).await?;
                return Ok(Arrival::Session(Postgres::new(session, secret), login));
            }
            _ => return Err(Ending::Violation("only version 3 of the protocol is known")),
        }
    }
}

/// Also gives the secret for cancels.
fn start(client: &mut Socket, version: u32, mut body: &[u8]) -> Result<(Login, u32)> {
    let mut parameters = BTreeMap::new();
    while let name @ [_, ..] = string(&mut body)? {
        parameters.insert(name, string(&mut body)?);
    }
    let extensions: Vec<_> = parameters.extract_if(.., |name, _| name.starts_with(b"_pq_.")).collect();
    if version != PROTOCOL_3_0 || !extensions.is_empty() {
        let names: Vec<u8> = extensions.iter().flat_map(|(name, _)| name.iter().chain(&[0])).copied().collect();
        let count = extensions.len() as u32;
        messages::write(&mut client.output, b'v', &[&PROTOCOL_3_0.to_be_bytes(), &count.to_be_bytes(), &names]);
    }
    let is_off =
        |value: &[u8]| ["0", "false", "off", "no"].iter().any(|off| value.eq_ignore_ascii_case(off.as_bytes()));
    if !parameters.remove(&b"replication"[..]).is_none_or(is_off) {
        return Err(Ending::Denied("the gateway carries no replication; use spec.changeStreams"));
    }
    let name = |key: &[u8]| {
        let given = parameters.get(key).filter(|name| !name.is_empty())?;
        Some(str::from_utf8(given).ok().filter(|name| name.len() <= LONGEST_NAME).map(String::from).ok_or(MALFORMED))
    };
    let user = name(b"user").ok_or(Ending::Denied("the client names no user"))??;
    let database = name(b"database").transpose()?.unwrap_or(user.clone());
    let profile =
        parameters.iter().flat_map(|(name, value)| [*name, b"\0", *value, b"\0"]).flatten().copied().collect();
    let secret = rand::random();
    Ok((Login { user, database, profile, password: None, proof: Proof::Secret(secret) }, secret))
}

/// Gives the password of a user whom the operator doesn't manage. Its SCRAM can't be passed through, since a server
/// rightly refuses a login that was bound to another certificate.
async fn authenticate(client: &mut Socket, user: &str, has_tls: bool, loaded: &Loaded) -> Result<Option<Vec<u8>>> {
    let known = loaded.settings.passwords.get(user).zip(loaded.salted.get(user));
    if loaded.settings.direct_only.contains(user) {
        return Err(DIRECT_ONLY);
    }
    if !has_tls && (loaded.settings.requires_tls || known.is_none()) {
        return Err(NEEDS_TLS);
    }
    let Some((passwords, salted)) = known else {
        return Ok(Some(string(&mut &ask(client, CLEAR_PASSWORD, b"").await?[..])?.into()));
    };
    let binding = loaded.channel_binding.as_deref().filter(|_| has_tls);
    let bound = binding.map(|_| format!("{SCRAM_SHA_256_PLUS}\0")).unwrap_or_default();
    let first = ask(client, SASL, format!("{bound}{SCRAM_SHA_256}\0\0").as_bytes()).await?;
    let mut first = &first[..];
    let mechanism = string(&mut first)?;
    let exchange = scram::Exchange::begin(mechanism, first.get(4..).ok_or(MALFORMED)?, binding, &loaded.salt)?;
    let last = ask(client, SASL_CONTINUE, exchange.challenge.as_bytes()).await?;
    let salted =
        salted.get_or_init(|| passwords.iter().map(|password| scram::salted(password, &loaded.salt)).collect());
    write_authentication(&mut client.output, SASL_FINAL, exchange.finish(&last, salted)?.as_bytes());
    Ok(None)
}

async fn ask(client: &mut Socket, kind: u32, data: &[u8]) -> Result<bytes::Bytes> {
    write_authentication(&mut client.output, kind, data);
    let mut answer = messages::receive(client, LONGEST_LOGIN_MESSAGE).await?;
    if answer[0] == b'p' { Ok(answer.split_off(HEAD)) } else { Err(MALFORMED) }
}
