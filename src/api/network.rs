//! How clients reach a database: its Services and its TLS. The doc comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// TLS for clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// Required or Optional. Default: Required. With the Secrets of release 0.1.0, Optional while all Services are ClusterIP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<TlsMode>,
    /// More host names for the generated certificate, such as that of a load balancer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), inner(length(max = 253)))]
    pub dns_names: Vec<String>,
    /// A Secret with your own certificate: tls.crt, tls.key and ca.crt. It is watched and never written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
pub enum TlsMode {
    Required,
    Optional,
}

/// The Services for clients.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Services {
    /// NAME-primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary: Option<ServiceOptions>,
    /// NAME-replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<ServiceOptions>,
    /// NAME-gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<ServiceOptions>,
    /// NAME-gateway-read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_read: Option<ServiceOptions>,
}

/// One Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceOptions {
    /// ClusterIP, NodePort or LoadBalancer.
    #[serde(default, rename = "type")]
    pub kind: ServiceType,
    /// More annotations, such as those of a cloud's load balancer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// The networks that may reach a LoadBalancer, such as 10.0.0.0/8. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 64)))]
    pub load_balancer_source_ranges: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

impl Tls {
    /// `default` is the mode while the spec names none, and only the cluster can reach the Services.
    pub fn is_required(&self, services: &Services, default: TlsMode) -> bool {
        let mut given =
            [&services.primary, &services.replicas, &services.gateway, &services.gateway_read].into_iter().flatten();
        let is_exposed = given.any(|service| service.kind != ServiceType::ClusterIP);
        self.mode.map_or(is_exposed || default == TlsMode::Required, |mode| mode == TlsMode::Required)
    }
}
