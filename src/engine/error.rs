//! What can go wrong with a server or its programs.

use crate::tls;
use crate::util::describe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("{0}")]
    MySql(#[from] mysql_async::Error),
    #[error("{0}")]
    Tls(#[from] tls::Error),
    #[error("{program} failed: {output}")]
    Program { program: String, output: String },
    #[error("{0} is not on the image's PATH; check spec.image")]
    NotInstalled(&'static str),
    /// The statement may still take effect later, so nothing can be assumed about the server.
    #[error("the server didn't answer in time")]
    Stuck,
    #[error("{0}")]
    Unexpected(String),
}

pub type Result<T> = std::result::Result<T, Error>;
