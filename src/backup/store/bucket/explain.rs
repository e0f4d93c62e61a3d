//! Takes a store's error, and gives its cause and its cure.
//!
//! The store's own answer can quote a session token, and differs at each request. So only its code is kept.

use crate::backup::Error;
use crate::backup::access::{Bucket, Cloud};
use crate::util::{describe, truncate};

const NO_BUCKET: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];
const REFUSED: [&str; 10] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "AccessDenied",
    "AuthenticationFailed",
    "AuthenticationRequired",
    "AuthorizationFailure",
    "AuthorizationPermissionMismatch",
    "InvalidAuthenticationInfo",
    "401 Unauthorized",
    "403 Forbidden",
];
const MAY_BE_ABOUT_CHECKSUMS: [&str; 5] =
    ["BadDigest", "InvalidArgument", "InvalidPart", "InvalidRequest", "NotImplemented"];
/// Azure's deletions come in batches, whose parts have only their status as a code.
const LOCKED: [&str; 4] = ["ObjectLocked", "RetentionPolicyNotMet", "ObjectUnderActiveHold", "409"];
/// S3 and its lookalikes have no code of their own for this, and only the message tells it from missing rights.
const LOCKED_SAYS: [&str; 2] = ["object lock", "WORM"];

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn code(text: &str) -> Option<&str> {
    let places = [("<Code>", "</Code>"), ("status code: ", ":"), ("(code: ", ")")];
    places.into_iter().find_map(|(start, end)| between(text, start, end)).map(|code| truncate(code, 60))
}

/// Whether a deletion failed because the store keeps the object for now.
pub fn is_locked(error: &object_store::Error) -> bool {
    let text = describe(error);
    let message = between(&text, "<Message>", "</Message>").unwrap_or_default();
    code(&text).is_some_and(|code| LOCKED.contains(&code)) || LOCKED_SAYS.iter().any(|words| message.contains(words))
}

pub fn explain(error: &object_store::Error, cloud: Cloud, bucket: &Bucket) -> Error {
    let (text, name, field) = (describe(error), &bucket.name, cloud.field());
    let noun = if cloud == Cloud::Azure { "container" } else { "bucket" };
    let identity = (!bucket.has_credentials()).then(|| {
        let account = bucket.service_account.as_deref().unwrap_or("default");
        format!("the cloud identity of the ServiceAccount {account} (spec.pod.serviceAccountName)")
    });
    Error::Store(match code(&text) {
        Some(code) if NO_BUCKET.contains(&code) => {
            format!("the {noun} {name} doesn't exist; create it, or correct {field}.{noun}")
        }
        Some(code) if REFUSED.contains(&code) => match identity {
            Some(identity) => {
                format!("the store refuses {identity} for the {noun} {name} ({code}); give it the rights")
            }
            None => format!(
                "the store refuses the credentials for the {noun} {name} ({code}); check {field}.credentialsSecretRef"
            ),
        },
        Some(code) if cloud == Cloud::S3 && !bucket.omits_checksums && MAY_BE_ABOUT_CHECKSUMS.contains(&code) => {
            format!("the store answers {code} for the bucket {name}; check the s3 settings, or try s3.checksums: false")
        }
        Some(code) => format!("the store answers {code} for the {noun} {name}; check the {field} settings"),
        None => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let identity = identity.map(|identity| format!(", and {identity}")).unwrap_or_default();
            format!(
                "can't reach the {noun} {name} ({}); check the store, the {field} settings{identity}",
                truncate(&cause, 200)
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: &str, message: &str) -> object_store::Error {
        let body =
            format!("status code: 403 Forbidden: <Error><Code>{code}</Code><Message>{message}</Message></Error>");
        object_store::Error::Generic { store: "test", source: body.into() }
    }

    #[test]
    fn a_refused_cloud_identity_is_named_by_its_service_account() {
        let bucket = Bucket { name: "b".into(), service_account: Some("backups".into()), ..Bucket::default() };
        let said = explain(&answer("AccessDenied", "token"), Cloud::S3, &bucket).to_string();
        assert!(
            said.contains("the ServiceAccount backups")
                && !said.contains("credentialsSecretRef")
                && !said.contains("token"),
            "{said}"
        );
    }

    #[test]
    fn missing_rights_are_no_lock() {
        assert!(is_locked(&answer("AccessDenied", "Access Denied because object protected by object lock.")));
        assert!(
            is_locked(&answer("RetentionPolicyNotMet", "")) && !is_locked(&answer("AccessDenied", "Access Denied"))
        );
    }
}
