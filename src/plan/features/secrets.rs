//! Gives the writes that bring the Secrets with the certificates and the accounts into line.

use crate::api::names::DEFAULT_TLS_MODE_ANNOTATION;
use crate::api::{Desired, TlsMode};
use crate::manifests::{annotate, secrets};
use crate::plan::drift::converge;
use crate::plan::facts::tls_mode::TlsFacts;
use crate::plan::step::Contribution;
use crate::plan::{Certificates, Children, Passwords, secret_text};
use crate::tls::CA_FILE;

/// An upgrade's rehearsal takes a backup, even of a Database that has none otherwise.
pub fn plan(
    desired: &Desired,
    children: &Children,
    certificates: &Certificates,
    passwords: &Passwords,
    tls: TlsFacts,
    is_rehearsing: bool,
) -> Contribution {
    let names = &desired.names;
    let mut wanted = vec![secrets::authority(desired, &certificates.authority, &certificates.operator)];
    // Until the CA is stored, nothing that it signed is handed out: another pass might store another CA.
    let stored_ca = children.secrets.get(&names.ca_secret()).and_then(|secret| secret_text(secret, CA_FILE));
    if stored_ca == Some(&certificates.authority.certificate) {
        wanted.push(secrets::identity(desired, &names.member_tls_secret(), &certificates.member));
        if desired.backup.is_given() || is_rehearsing {
            wanted.push(secrets::identity(desired, &names.backup_tls_secret(), &certificates.backup));
        }
        wanted.extend(desired.accounts.iter().filter_map(|account| {
            let password = passwords.get(&account.user.name)?.as_ref().ok()?;
            Some(secrets::account(desired, account, &password.0, &certificates.member.server_ca(), tls.is_required))
        }));
    }
    if tls.default == TlsMode::Required {
        wanted.iter_mut().for_each(|secret| annotate(&mut secret.metadata, DEFAULT_TLS_MODE_ANNOTATION, "Required"));
    }
    Contribution::of_steps(wanted.into_iter().map(|secret| converge(secret, &children.secrets)))
}
