//! Takes the spec and the Secrets, and gives whether clients must use TLS.
//!
//! Release 0.1.0 let clients in without it by default, and the clients of its Databases may depend on that. Newer
//! Databases are told apart by an annotation on their Secrets. Unlike the status, those survive a deletion under
//! `Retain` and a restore of the namespace, and they are what the clients were set up with.

use kube::ResourceExt;

use crate::api::names::{DEFAULT_TLS_MODE_ANNOTATION, TLS, USER};
use crate::api::{Desired, TlsMode};
use crate::plan::Children;
use crate::plan::children::is_component;

#[derive(Clone, Copy)]
pub struct TlsFacts {
    /// The mode while the spec names none.
    pub default: TlsMode,
    pub is_required: bool,
}

pub fn of(desired: &Desired, children: &Children) -> TlsFacts {
    let all = children.secrets.values().map(|secret| &**secret);
    let mut generated = all.filter(|secret| is_component(*secret, TLS) || is_component(*secret, USER)).peekable();
    let is_new = generated.peek().is_none()
        || generated.any(|secret| secret.annotations().contains_key(DEFAULT_TLS_MODE_ANNOTATION));
    let default = if is_new { TlsMode::Required } else { TlsMode::Optional };
    TlsFacts { default, is_required: desired.tls.is_required(&desired.services, default) }
}
