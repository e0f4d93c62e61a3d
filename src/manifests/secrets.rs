//! The Secrets: the CA, the certificates, the stores, the gateway's, and one for each account.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::metadata::{add_from_spec, annotate, owned, retained};
use crate::api::names::{DEFAULT_DATABASE, GATEWAY, Names, ROTATION, STORE, TLS, USER};
use crate::api::{Account, Desired, Engine};
use crate::protocol::{GATEWAY_FILE, GatewaySettings, STREAM_PORT};
use crate::tls::{Authority, CA_FILE, CA_KEY_FILE, Identity};

pub const PASSWORD_KEY: &str = "password";
/// A Secret has it while its other URIs lead through the gateway.
pub const DIRECT_URI_KEY: &str = "direct-uri";
/// Says whose password a Secret holds.
pub const USER_ANNOTATION: &str = "db.example.com/user";

const RESERVED_IN_URIS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn secret<'a>(metadata: ObjectMeta, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Secret {
    let data = data.into_iter().map(|(key, text)| (key.into(), ByteString(text.into()))).collect();
    Secret { metadata, type_: Some("Opaque".into()), data: Some(data), ..Default::default() }
}

/// The CA's key and the operator's own certificate. No pod mounts it.
pub fn authority(desired: &Desired, authority: &Authority, operator: &Identity) -> Secret {
    let data = operator.files().chain([(CA_KEY_FILE, authority.key.as_str())]);
    secret(retained(desired, &desired.names.ca_secret(), TLS), data)
}

pub fn identity(desired: &Desired, name: &str, identity: &Identity) -> Secret {
    secret(retained(desired, name, TLS), identity.files())
}

/// The files of `backup::access`. One that asks for nothing is empty.
pub fn store(desired: &Desired, files: &[(&str, String)]) -> Secret {
    let mut metadata = retained(desired, &desired.names.store_secret(), STORE);
    // With this Secret, a copied CronJob could write to the original's archive before an operator has seen the copy.
    metadata.labels.get_or_insert_default().insert("velero.io/exclude-from-backup".into(), "true".into());
    secret(metadata, files.iter().map(|(name, text)| (*name, text.as_str())))
}

pub fn gateway(desired: &Desired, identity: &Identity, settings: &GatewaySettings) -> Secret {
    let file = serde_json::json!(settings).to_string();
    secret(owned(desired, &desired.names.gateway(), GATEWAY), identity.files().chain([(GATEWAY_FILE, file.as_str())]))
}

/// Each user's two passwords, while they are rotated.
pub fn rotation(desired: &Desired, pairs: &[(&str, String)]) -> Secret {
    secret(
        retained(desired, &desired.names.rotation_secret(), ROTATION),
        pairs.iter().map(|(user, pair)| (*user, pair.as_str())),
    )
}

/// The names by which clients reach a member.
pub fn member_hosts(names: &Names) -> Vec<String> {
    hosts(names, &[names.primary_service(), names.replicas_service()], Some(format!("*.{}", names.members_service())))
}

pub fn gateway_hosts(names: &Names) -> Vec<String> {
    hosts(names, &[names.gateway(), names.gateway_read_service()], None)
}

fn hosts(names: &Names, services: &[String], pods: Option<String>) -> Vec<String> {
    let short = services.iter().flat_map(|service| [service.clone(), format!("{service}.{}", names.namespace)]);
    let hosts = services.iter().cloned().chain(pods).map(|name| names.host(&name));
    short.chain(hosts.flat_map(|host| [format!("{host}.cluster.local"), host])).collect()
}

pub fn account(
    desired: &Desired,
    account: &Account,
    password: &str,
    ca: &str,
    requires_tls: bool,
    has_gateway: bool,
) -> Secret {
    let (names, profile, username) = (&desired.names, desired.engine.profile(), account.user.name.as_str());
    let is_consumer = account.user.is_consumer();
    let (scheme, port) = (profile.name, if is_consumer { STREAM_PORT } else { profile.port });
    let (has_gateway, direct_host) =
        (has_gateway && !account.user.connects_directly(), names.host(&names.primary_service()));
    let (host, read_host) = match has_gateway {
        true => (names.host(&names.gateway()), names.host(&names.gateway_read_service())),
        false => (direct_host.clone(), names.host(&names.replicas_service())),
    };
    let database = account.user.databases.iter().flatten().next().map_or(DEFAULT_DATABASE, String::as_str);
    let [user, pass, path] = [username, password, database].map(|text| utf8_percent_encode(text, RESERVED_IN_URIS));
    let uri = |host: &str, query: &str| format!("{scheme}://{user}:{pass}@{host}:{port}/{path}{query}");
    let (node_uri, direct_uri) = (uri(&host, profile.node_uri_query), uri(&direct_host, profile.uri_query));
    let jdbc_uri =
        format!("jdbc:{scheme}://{host}:{port}/{path}?user={user}&password={pass}&{}", profile.jdbc_tls_option);

    let mut metadata = retained(desired, &account.secret_name, USER);
    annotate(&mut metadata, USER_ANNOTATION, username);
    let (mut added, of_user) =
        (desired.secret_metadata.clone(), account.user.secret_metadata.clone().unwrap_or_default());
    added.labels.extend(of_user.labels);
    added.annotations.extend(of_user.annotations);
    add_from_spec(&mut metadata, &added);
    secret(
        metadata,
        [
            ("type", scheme),
            ("host", &host),
            ("read-host", &read_host),
            ("port", &port.to_string()),
            ("database", database),
            ("username", username),
            (PASSWORD_KEY, password),
            ("uri", &uri(&host, profile.uri_query)),
            ("read-uri", &uri(&read_host, profile.uri_query)),
            ("jdbc-uri", &jdbc_uri),
            (CA_FILE, ca),
        ]
        .into_iter()
        .filter(|(key, _)| !(is_consumer && key.starts_with("read-")))
        .chain(
            [("slot", username), ("publication", username)]
                .into_iter()
                .filter(|_| is_consumer && desired.engine == Engine::Postgresql),
        )
        .chain(requires_tls.then_some(("node-uri", node_uri.as_str())))
        .chain(has_gateway.then_some((DIRECT_URI_KEY, direct_uri.as_str()))),
    )
}
