//! Takes a Database's stored certificates, and gives them back where they are good and new ones where not.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use crate::api::names::Names;
use crate::manifests::secrets::member_hosts;
use crate::plan::{Certificates, Children, secret_text};
use crate::tls::{self, Authority, CA_FILE, CA_KEY_FILE, Holder, Identity};
use crate::util::lock;

const RECHECK: Duration = Duration::from_hours(1);

/// Checking signatures would be most of a pass's time, so the answer is kept until a Secret changes.
#[derive(Default)]
pub struct CheckedCertificates(Mutex<HashMap<Names, Checked>>);

struct Checked {
    versions: [Option<String>; 3],
    at: Instant,
    certificates: Certificates,
}

impl CheckedCertificates {
    pub fn of(&self, names: &Names, children: &Children) -> Result<Certificates, tls::Error> {
        let secrets = [names.ca_secret(), names.member_tls_secret(), names.backup_tls_secret()];
        let versions = secrets.map(|name| children.secrets.get(&name)?.metadata.resource_version.clone());
        if let Some(known) =
            lock(&self.0).get(names).filter(|known| known.versions == versions && known.at.elapsed() < RECHECK)
        {
            return Ok(known.certificates.clone());
        }
        let certificates = check(names, children)?;
        lock(&self.0)
            .insert(names.clone(), Checked { versions, at: Instant::now(), certificates: certificates.clone() });
        Ok(certificates)
    }

    pub fn forget(&self, names: &Names) {
        lock(&self.0).remove(names);
    }
}

fn check(names: &Names, children: &Children) -> Result<Certificates, tls::Error> {
    let now = SystemTime::now();
    let file = |secret: &str, key: &str| secret_text(children.secrets.get(secret)?, key).map(String::from);
    let stored = |secret: &str| Identity::gather(|key| file(secret, key).ok_or(())).ok();
    let issue = |authority: Authority| {
        Ok(Certificates {
            operator: authority.renew(stored(&names.ca_secret()), Holder::Operator, &[], now)?,
            member: authority.renew(stored(&names.member_tls_secret()), Holder::Member, &member_hosts(names), now)?,
            backup: authority.renew(stored(&names.backup_tls_secret()), Holder::Backup, &[], now)?,
            authority,
        })
    };
    let authority = file(&names.ca_secret(), CA_FILE).zip(file(&names.ca_secret(), CA_KEY_FILE));
    // A CA that is missing, or too damaged to sign, is replaced.
    let kept = authority.and_then(|(certificate, key)| issue(Authority { certificate, key }).ok());
    kept.map_or_else(|| issue(Authority::generate(now)?), Ok)
}
