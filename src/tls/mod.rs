//! Certificates. Each Database has its own CA, and each certificate names the part that its holder plays.

mod authority;
mod custom;
mod error;
pub(crate) mod foreign;
mod holder;
mod identity;
mod x509;

pub use authority::Authority;
pub use custom::Custom;
pub use error::Error;
pub use holder::Holder;
pub use identity::*;
pub use x509::expiry;
