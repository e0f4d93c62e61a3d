//! Takes a Database's stored certificates, and gives them back where they are good and new ones where not.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::api::core::v1::Secret;

use crate::api::names::Names;
use crate::api::{Desired, Problem, Reason};
use crate::manifests::secrets::{gateway_hosts, member_hosts};
use crate::plan::{Certificates, Children, Referenced, read_referenced, secret_text};
use crate::tls::{self, Authority, CA_FILE, CA_KEY_FILE, CERTIFICATE_FILE, Custom, Holder, Identity, KEY_FILE};
use crate::util::lock;

/// Well within the margin by which a user's certificate is given up before it expires.
pub const RECHECK: Duration = Duration::from_mins(5);

/// Checking signatures would be most of a pass's time, so the answer is kept until a Secret or the spec changes.
#[derive(Default)]
pub struct CheckedCertificates(Mutex<HashMap<Names, Checked>>);

struct Checked {
    inputs: String,
    at: Instant,
    certificates: Certificates,
    expiries: Vec<(&'static str, SystemTime)>,
}

impl CheckedCertificates {
    pub fn of(
        &self,
        desired: &Desired,
        children: &Children,
        referenced: &Referenced,
    ) -> Result<Certificates, tls::Error> {
        let names = &desired.names;
        let version = |secret: &Secret| secret.metadata.resource_version.clone();
        let ours = [names.ca_secret(), names.member_tls_secret(), names.backup_tls_secret(), names.gateway()];
        let ours = ours.map(|name| version(children.secrets.get(&name)?));
        let given = desired.tls.secret_name.as_ref().and_then(|name| referenced.get(name));
        let given = given.map(|read| read.as_ref().map(|secret| secret.as_deref().map(version)));
        let inputs = format!("{ours:?} {given:?} {:?} {}", desired.tls, desired.gateway.is_some());
        if let Some(known) =
            lock(&self.0).get(names).filter(|known| known.inputs == inputs && known.at.elapsed() < RECHECK)
        {
            return Ok(known.certificates.clone());
        }
        let certificates = check(desired, children, referenced)?;
        let checked = Checked {
            inputs,
            at: Instant::now(),
            certificates: certificates.clone(),
            expiries: expiries(names, children),
        };
        lock(&self.0).insert(names.clone(), checked);
        Ok(certificates)
    }

    /// When each stored certificate ends, as of the last pass.
    pub fn expiries(&self, names: &Names) -> Vec<(&'static str, SystemTime)> {
        lock(&self.0).get(names).map(|known| known.expiries.clone()).unwrap_or_default()
    }

    pub fn forget(&self, names: &Names) {
        lock(&self.0).remove(names);
    }
}

fn expiries(names: &Names, children: &Children) -> Vec<(&'static str, SystemTime)> {
    let Some(member) = children.identity(&names.member_tls_secret()) else { return Vec::new() };
    let users = member.custom.map(|custom| ("own", custom.certificate));
    let all = [("ca", member.ca), ("generated", member.certificate)].into_iter().chain(users);
    all.filter_map(|(name, pem)| Some((name, tls::expiry(&pem)?))).collect()
}

fn check(desired: &Desired, children: &Children, referenced: &Referenced) -> Result<Certificates, tls::Error> {
    let (names, now) = (&desired.names, SystemTime::now());
    let file = |secret: &str, key: &str| secret_text(children.secrets.get(secret)?, key).map(String::from);
    let stored = |secret: &str| children.identity(secret);
    let (custom, problem) = match desired.tls.secret_name.as_ref().map(|name| custom(name, referenced, now)).transpose()
    {
        Ok(custom) => (custom, None),
        Err(problem) => {
            let in_force = stored(&names.member_tls_secret()).and_then(|member| member.custom);
            (in_force.filter(|custom| custom.check(now).is_ok()), Some(problem))
        }
    };
    let public = custom.clone().map(|custom| Custom { key: String::new(), ..custom });
    let hosts = [member_hosts(names), desired.tls.dns_names.clone()].concat();
    let gateway_hosts =
        desired.gateway.as_ref().map(|_| [gateway_hosts(names), desired.tls.dns_names.clone()].concat());
    let issue = |authority: Authority| {
        let renew = |secret: String, holder, hosts: &[String], custom: &Option<Custom>| {
            authority
                .renew(stored(&secret), holder, hosts, now)
                .map(|renewed| Identity { custom: custom.clone(), ..renewed })
        };
        Ok(Certificates {
            operator: renew(names.ca_secret(), Holder::Operator, &[], &public)?,
            member: renew(names.member_tls_secret(), Holder::Member, &hosts, &custom)?,
            backup: renew(names.backup_tls_secret(), Holder::Backup, &[], &public)?,
            gateway: gateway_hosts
                .as_ref()
                .map(|hosts| renew(names.gateway(), Holder::Gateway, hosts, &custom))
                .transpose()?,
            problem: problem.clone(),
            authority,
        })
    };
    let authority = file(&names.ca_secret(), CA_FILE).zip(file(&names.ca_secret(), CA_KEY_FILE));
    // A CA that is missing, or too damaged to sign, is replaced.
    let kept =
        authority.and_then(|(certificate, key)| Authority { certificate, key }.prolonged(now).and_then(issue).ok());
    kept.map_or_else(|| issue(Authority::generate(now)?), Ok)
}

fn custom(name: &str, referenced: &Referenced, now: SystemTime) -> Result<Custom, Problem> {
    let field = "tls.secretName";
    let pem = |key, what| read_referenced(referenced, field, name, key, what, |text| Some(text.to_owned()));
    let custom = Custom {
        certificate: pem(CERTIFICATE_FILE, "the certificate")?,
        key: pem(KEY_FILE, "the certificate's key")?,
        ca: pem(CA_FILE, "the root certificate of its CA")?,
    };
    custom.check(now).map_err(|error| {
        let problem =
            format!("put a current server certificate, its key and its root CA into the Secret {name}: {error}");
        Problem { reason: Reason::InvalidSecret, ..Problem::invalid(field, problem) }
    })?;
    Ok(custom)
}
