//! Takes a snapshot, and gives whether clients must use TLS.
//!
//! Release 0.1.0 let clients in without it by default, and the clients of its Databases may depend on that. Newer
//! Databases are told apart by an annotation on their Secrets. Unlike the status, those survive a deletion under
//! `Retain` and a restore of the namespace, and they are what the clients were set up with.

use kube::ResourceExt;

use super::Snapshot;
use crate::api::TlsMode;
use crate::api::names::{COMPONENT_LABEL, DEFAULT_TLS_MODE_ANNOTATION, TLS, USER};

pub fn default(snapshot: &Snapshot) -> TlsMode {
    let all = snapshot.children.secrets.values();
    let mut generated = all
        .filter(|secret| secret.labels().get(COMPONENT_LABEL).is_some_and(|own| own == TLS || own == USER))
        .peekable();
    let is_new = generated.peek().is_none()
        || generated.any(|secret| secret.annotations().contains_key(DEFAULT_TLS_MODE_ANNOTATION));
    if is_new { TlsMode::Required } else { TlsMode::Optional }
}

pub fn is_required(snapshot: &Snapshot) -> bool {
    snapshot.desired.tls.is_required(&snapshot.desired.services, default(snapshot))
}
