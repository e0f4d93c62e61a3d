//! Takes the URI in a user's Secret, and gives where the source is and how to log in.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::api::Engine;

/// The file of the Secret with the stores that has a `Source`.
pub const IMPORT_FILE: &str = "import.json";

/// It holds a password, and so has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    /// The URI's path.
    pub database: String,
    pub tls: SourceTls,
    /// Without one, the public authorities are trusted.
    pub ca: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceTls {
    Disable,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Source {
    /// An error has the cure, and quotes nothing of the URI.
    pub fn parse(engine: Engine, uri: &str, ca: Option<&str>) -> Result<Self, String> {
        let profile = engine.profile();
        let malformed = || {
            let form = format!("{}://USER:PASSWORD@HOST:{}/DATABASE", profile.name, profile.port);
            format!("write it like {form}, with one host, and with any / ? # or % in the password percent-encoded")
        };
        let url = Url::parse(uri.trim().trim_start_matches('\u{feff}')).map_err(|_| malformed())?;
        let is_of_engine = url.scheme() == profile.name || (engine, url.scheme()) == (Engine::Postgresql, "postgres");
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            host => host.map(|host| host.to_string()).unwrap_or_default(),
        };
        if !is_of_engine || host.is_empty() || host.contains([',', '%']) || url.fragment().is_some() {
            return Err(malformed());
        }
        let option = |names: &[&str]| {
            let mut options = url.query_pairs().filter(|(name, _)| names.contains(&name.to_lowercase().as_str()));
            options.next().map(|(_, value)| value.into_owned())
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed());
        let user = option(&["user"]).map_or_else(|| decode(url.username()), Ok)?;
        let password = option(&["password"]).map_or_else(|| decode(url.password().unwrap_or_default()), Ok)?;
        if user.is_empty() {
            return Err(malformed());
        }
        let mode = option(&["sslmode", "ssl-mode", "ssl_mode"]).map(|mode| mode.to_lowercase().replace('_', "-"));
        let tls = match mode.as_deref() {
            Some("disable" | "disabled") => SourceTls::Disable,
            Some("verify-full" | "verify-identity") => SourceTls::VerifyFull,
            Some("verify-ca") => SourceTls::VerifyCa,
            // Falling back to plain text would let anyone on the way ask for that.
            None | Some("allow" | "prefer" | "preferred" | "require" | "required") if ca.is_some() => {
                SourceTls::VerifyCa
            }
            None | Some("allow" | "prefer" | "preferred" | "require" | "required") => SourceTls::Require,
            Some(_) => return Err("its sslmode must be disable, require, verify-ca or verify-full".into()),
        };
        if tls == SourceTls::VerifyCa && ca.is_none() {
            return Err("verify-ca needs the source's authority under the key ca.crt".into());
        }
        let (port, database) = (url.port().unwrap_or(profile.port), decode(url.path().trim_start_matches('/'))?);
        Ok(Self { host, port, user, password, database, tls, ca: ca.map(String::from) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_read_as_people_save_it() {
        let source =
            Source::parse(Engine::Postgresql, "\u{feff}Postgres://a%20b:p@ss%2F@[::1]/x?SSLMODE=Disable\r\n", None);
        let Source { host, port, user, password, database, tls, .. } = source.unwrap();
        assert_eq!([host, user, password, database], ["::1", "a b", "p@ss/", "x"]);
        assert_eq!((port, tls), (5432, SourceTls::Disable));
        let tls = |uri, ca| Source::parse(Engine::Mysql, uri, ca).unwrap().tls;
        assert_eq!(tls("mysql://u@h?ssl-mode=PREFERRED", None), SourceTls::Require);
        assert_eq!(tls("mysql://u@h", Some("pem")), SourceTls::VerifyCa);
    }

    #[test]
    fn a_refusal_quotes_nothing() {
        for uri in ["postgres://u:secret@h", "mysql://u:secret#1@h", "mysql://u:12/secret@h", "mysql://u:secret@a,b"] {
            assert!(Source::parse(Engine::Mysql, uri, None).is_err_and(|cure| !cure.contains("secret")), "{uri}");
        }
    }
}
