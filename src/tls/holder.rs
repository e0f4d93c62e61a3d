//! Whom a certificate of ours is for.

use rustls::pki_types::{CertificateDer, DnsName, ServerName};
use rustls::server::ParsedCertificate;

/// Whose certificate it is. Only the operator may assign, and only a member may act as a database server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Operator,
    Member,
    Backup,
    /// No database server takes it for a login.
    Gateway,
}

impl Holder {
    /// The certificate's common name, by which the database servers know it.
    pub fn common_name(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Member => "member",
            Self::Backup => "backup",
            Self::Gateway => "gateway",
        }
    }

    /// The name by which our own programs know it. They connect by address, so it never resolves.
    pub fn dns_name(self) -> &'static str {
        match self {
            Self::Operator => "operator.database-operator.invalid",
            Self::Member => "member.database-operator.invalid",
            Self::Backup => "backup.database-operator.invalid",
            Self::Gateway => "gateway.database-operator.invalid",
        }
    }

    pub fn server_name(self) -> ServerName<'static> {
        ServerName::DnsName(DnsName::try_from(self.dns_name()).expect("the names above are valid"))
    }

    /// Whether a certificate that has been verified is this holder's.
    pub fn holds(self, certificate: &CertificateDer<'_>) -> bool {
        ParsedCertificate::try_from(certificate)
            .is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, &self.server_name()).is_ok())
    }
}
