//! Why a certificate can't be used.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read or write a certificate: {0}")]
    Io(#[from] std::io::Error),
    #[error("a certificate or key is not in PEM form")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("a certificate is unusable: {0}")]
    Rustls(#[from] rustls::Error),
    #[error("the CA is unusable: {0}")]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error("can't issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("a certificate is damaged: {0}")]
    Der(#[from] x509_cert::der::Error),
    #[error("the certificate has no DNS name among its subject alternative names")]
    NoDnsName,
    #[error("ca.crt holds no root certificate")]
    NoRoot,
}
