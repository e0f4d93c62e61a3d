//! The server's side of SCRAM-SHA-256, which takes either of a user's two passwords during a rotation.

use std::num::NonZeroU32;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::{hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};

use crate::gateway::ending::{Ending, Result};

const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const MALFORMED: Ending = Ending::Violation("a message of SCRAM is malformed");

pub fn salted(password: &str, salt: &[u8]) -> [u8; 32] {
    let (prepared, mut hash) = (stringprep::saslprep(password).unwrap_or(password.into()), [0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, prepared.as_bytes(), &mut hash);
    hash
}

fn sign(key: &[u8], text: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text)
}

pub struct Exchange {
    /// What the client's last message must be, up to its proof.
    expected: String,
    /// The two first messages, which the proofs cover.
    transcript: String,
    pub challenge: String,
}

impl Exchange {
    /// `binding` is given if the client was offered channel binding.
    pub fn begin(mechanism: &[u8], first: &[u8], binding: Option<&[u8]>, salt: &[u8]) -> Result<Self> {
        let (flag, bare) = str::from_utf8(first).ok().and_then(|first| first.split_once(",,")).ok_or(MALFORMED)?;
        let bound: &[u8] = match (str::from_utf8(mechanism), flag, binding) {
            (Ok(SCRAM_SHA_256_PLUS), "p=tls-server-end-point", Some(binding)) => binding,
            // With `y` a client says that it saw no offer, which somebody must then have removed.
            (Ok(SCRAM_SHA_256), "n", _) | (Ok(SCRAM_SHA_256), "y", None) => &[],
            _ => return Err(Ending::Violation("the client and the gateway disagree on channel binding")),
        };
        let theirs = bare.split(',').nth(1).and_then(|part| part.strip_prefix("r=")).ok_or(MALFORMED)?;
        let nonce = format!("{theirs}{}", BASE64.encode(rand::random::<[u8; 18]>()));
        let challenge = format!("r={nonce},s={},i={ROUNDS}", BASE64.encode(salt));
        let expected = format!("c={},r={nonce}", BASE64.encode([flag.as_bytes(), b",,", bound].concat()));
        Ok(Self { expected, transcript: format!("{bare},{challenge}"), challenge })
    }

    /// Gives the server's own proof.
    pub fn finish(&self, last: &[u8], passwords: &[[u8; 32]]) -> Result<String> {
        let (said, proof) = str::from_utf8(last).ok().and_then(|last| last.rsplit_once(",p=")).ok_or(MALFORMED)?;
        let proof = BASE64.decode(proof).map_err(|_| MALFORMED)?;
        let signed = format!("{},{said}", self.transcript);
        let fits = |salted: &&[u8; 32]| {
            let key = sign(*salted, b"Client Key");
            let signature = sign(digest(&SHA256, key.as_ref()).as_ref(), signed.as_bytes());
            let right: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
            verify_slices_are_equal(&right, &proof).is_ok()
        };
        let salted = passwords.iter().find(fits).filter(|_| said == self.expected).ok_or(Ending::WrongPassword)?;
        Ok(format!("v={}", BASE64.encode(sign(sign(salted, b"Server Key").as_ref(), signed.as_bytes()))))
    }
}

#[cfg(test)]
mod tests {
    use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

    use super::*;

    fn log_in(password: &str, mechanism: &str, seen: ChannelBinding) -> Result<()> {
        let mut client = ScramSha256::new(password.as_bytes(), seen);
        let exchange = Exchange::begin(mechanism.as_bytes(), client.message(), Some(b"ours"), b"salt")?;
        client.update(exchange.challenge.as_bytes()).unwrap();
        let proof = exchange.finish(client.message(), &["new", "old\u{a0}one"].map(|known| salted(known, b"salt")))?;
        client.finish(proof.as_bytes()).unwrap();
        Ok(())
    }

    #[test]
    fn either_password_passes_but_not_through_another_certificate() {
        let bound_to = |certificate: &str| ChannelBinding::tls_server_end_point(certificate.into());
        assert_eq!(log_in("new", SCRAM_SHA_256, ChannelBinding::unsupported()), Ok(()));
        assert_eq!(log_in("old\u{a0}one", SCRAM_SHA_256_PLUS, bound_to("ours")), Ok(()));
        assert_eq!(log_in("other", SCRAM_SHA_256_PLUS, bound_to("ours")), Err(Ending::WrongPassword));
        assert_eq!(log_in("new", SCRAM_SHA_256_PLUS, bound_to("theirs")), Err(Ending::WrongPassword));
        assert!(matches!(log_in("new", SCRAM_SHA_256, ChannelBinding::unrequested()), Err(Ending::Violation(_))));
    }
}
