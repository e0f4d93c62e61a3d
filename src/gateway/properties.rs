//! Seeded tests of all that reads what a client sends: no input may panic, hang or get in. `FUZZ_ROUNDS` runs more.

use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::conversation::{Arrival, Conversation, Link, Reception, Request};
use super::lexer::{Dialect, Lexer};
use super::mysql::MySql;
use super::postgres::Postgres;
use super::settings::Loaded;
use super::socket::Socket;
use crate::protocol::GatewaySettings;
use crate::tls::{Authority, Holder};

const PIECES: &[&str] = &[
    "set ",
    "local ",
    "a.b",
    " = ",
    "'",
    "''",
    "\"",
    "`",
    "$$",
    "$x$",
    "$1",
    "$",
    "/*",
    "*/",
    "/*!",
    "--",
    "#",
    "\n",
    "\\",
    "e'",
    ";",
    "(",
    ")",
    ",",
    ".",
    "%",
    "||",
    "::",
    "@",
    "set_config(",
    "do ",
    "execute ",
    "prepare ",
    "deallocate ",
    "all",
    "kill ",
    "use ",
    "true",
    "é",
];

fn seeds() -> impl Iterator<Item = StdRng> {
    (0..std::env::var("FUZZ_ROUNDS").map_or(3000, |text| text.parse().unwrap())).map(StdRng::seed_from_u64)
}

fn sql(random: &mut StdRng) -> Vec<u8> {
    (0..random.random_range(0..24)).flat_map(|_| PIECES.choose(random).unwrap().bytes()).collect()
}

fn damaged(mut bytes: Vec<u8>, random: &mut StdRng) -> Vec<u8> {
    for _ in 0..random.random_range(0..4) {
        let at = random.random_range(0..=bytes.len());
        match random.random_range(0..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.random()),
            2 if at < bytes.len() => bytes[at] = *[0, 1, 0x7f, 0xfb, 0xfe, 0xff].choose(random).unwrap(),
            _ if at < bytes.len() => bytes[at] ^= 1 << random.random_range(0..8),
            _ => {}
        }
    }
    bytes
}

fn message(tag: &str, body: &[u8]) -> Vec<u8> {
    [tag.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn packet(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes(), payload].concat()
}

fn socket(input: Vec<u8>) -> Socket {
    Socket::new(tokio::io::join(std::io::Cursor::new(input), tokio::io::sink()), true)
}

fn loaded() -> Loaded {
    let now = SystemTime::now();
    let identity = Authority::generate(now).unwrap().renew(None, Holder::Gateway, &[], now).unwrap();
    let settings = GatewaySettings { passwords: [("app".into(), vec!["secret".into()])].into(), ..Default::default() };
    Loaded::new(settings, String::new(), &identity).unwrap()
}

/// Gives how many different endings there were, which shows that the damage reaches past the first check.
async fn try_logins<C: Conversation>(login: impl Fn(&mut StdRng) -> Vec<u8>) -> usize {
    let (loaded, mut endings) = (loaded(), std::collections::BTreeSet::new());
    for mut random in seeds() {
        let input = login(&mut random);
        let (mut client, reception) =
            (socket(input.clone()), Reception { loaded: &loaded, session: 1, version: "8.4.0" });
        match tokio::time::timeout(Duration::from_secs(5), C::receive(&mut client, reception)).await.expect("it hangs")
        {
            Ok(Arrival::Session(..)) => panic!("{input:?} got in"),
            Ok(Arrival::Cancel(_)) => {}
            Err(ending) => drop(endings.insert(ending.to_string())),
        }
    }
    endings.len()
}

#[tokio::test]
async fn no_damaged_login_gets_in_to_postgresql() {
    let login = |random: &mut StdRng| {
        let first = [&b"SCRAM-SHA-256\0\0\0\0\x0bn,,n=,r=abc"[..], b"c=biws,r=abc,p=AAAA"];
        let mut bytes = message("", &damaged(b"\0\x03\0\0user\0app\0_pq_.x\0y\0database\0app\0\0".into(), random));
        bytes.extend(first.iter().flat_map(|body| message("p", &damaged(body.to_vec(), random))));
        if random.random_ratio(1, 4) { damaged(bytes, random) } else { bytes }
    };
    assert!(try_logins::<Postgres>(login).await >= 7);
}

#[tokio::test]
async fn no_damaged_login_gets_in_to_mysql() {
    let login = |random: &mut StdRng| {
        let start =
            [&0x0038_8208_u32.to_le_bytes()[..], &[0; 28], b"app\0\x20", &[7; 32], b"app\0caching_sha2_password\0"];
        let mut bytes = packet(&damaged(start.concat(), random));
        bytes.extend(packet(&damaged(vec![9; 32], random)));
        if random.random_ratio(1, 4) { damaged(bytes, random) } else { bytes }
    };
    assert!(try_logins::<MySql>(login).await >= 5);
}

#[test]
fn the_lexer_ends_on_any_text_and_every_token_takes_some() {
    for mut random in seeds() {
        let (text, has_backslash_escapes) = (damaged(sql(&mut random), &mut random), random.random());
        for dialect in [Dialect::Postgres { has_backslash_escapes }, Dialect::MySql { has_backslash_escapes }] {
            assert!(Lexer::new(&text, dialect).take(text.len() + 1).count() <= text.len(), "{text:?}");
        }
    }
}

/// Gives what the server was sent, if the session went on to the end of `input`.
fn relay<C: Conversation>(
    mut session: C,
    server: C::Server,
    input: &[u8],
    mut piece: impl FnMut() -> usize,
) -> Option<BytesMut> {
    let member = [127, 0, 0, 1].into();
    let (mut client, mut rest) = (socket(Vec::new()), input);
    let mut link = Link { socket: socket(Vec::new()), member, tenure: 0, is_reusable: true, server };
    while !rest.is_empty() {
        client.input.extend(rest.split_off(..piece().min(rest.len())).unwrap());
        let request = session.relay_requests(&mut client, &mut link, true).ok()?;
        matches!(request, Request::None).then_some(())?;
    }
    Some(link.socket.output)
}

#[test]
fn what_a_postgresql_server_is_sent_does_not_depend_on_how_it_arrived() {
    let mut whole = 0;
    for mut random in seeds() {
        let mut input = Vec::new();
        for _ in 0..random.random_range(1..8) {
            let name = *["\0", "a\0", "all\0"].choose(&mut random).unwrap();
            let (tag, body) = match random.random_range(0..7) {
                0 => ("Q", [sql(&mut random), vec![0]].concat()),
                1 | 2 => ("P", [name.into(), sql(&mut random), vec![0; 3]].concat()),
                3 => ("B", [b"\0", name.as_bytes(), b"\0\0\0\x01\0\0\0\x03a.b\0\0"].concat()),
                4 => (*["C", "D"].choose(&mut random).unwrap(), format!("S{name}").into()),
                _ => (*["S", "E", "H", "d", "c", "f", "F"].choose(&mut random).unwrap(), Vec::new()),
            };
            input.extend(message(tag, &if random.random_ratio(1, 8) { damaged(body, &mut random) } else { body }));
        }
        let at_once = relay(Postgres::new(1, 1), Default::default(), &input, || usize::MAX);
        assert_eq!(relay(Postgres::new(1, 1), Default::default(), &input, || random.random_range(1..9)), at_once);
        whole += usize::from(at_once.is_some());
    }
    assert!(whole * 2 > seeds().count());
}

#[test]
fn a_mysql_command_reaches_the_server_as_it_was_or_not_at_all() {
    let mut passed = 0;
    for mut random in seeds() {
        let command = *[3, 3, 3, 2, 0x16, 0x1b, 0x11, 0x12, 0x0c].choose(&mut random).unwrap();
        let input = packet(&damaged([vec![command], sql(&mut random)].concat(), &mut random));
        let (session, server) = super::mysql::for_test();
        if let Some(sent) = relay(session, server, &input, || random.random_range(1..9)) {
            // Only a statement's id is changed, and neither a change of user nor a request for the log passes.
            assert!(sent == input || (0x17..=0x1c).contains(&input[4]), "{input:?}");
            assert!(![0x11, 0x12].contains(&input[4]));
            passed += 1;
        }
    }
    assert!(passed * 3 > seeds().count());
}
