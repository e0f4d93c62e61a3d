//! Why a pass, or the operator, failed.

use crate::util::describe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("found no cluster to talk to; run in a pod, or set KUBECONFIG: {0}")]
    Config(#[from] kube::config::InferConfigError),
    #[error("{}", match .0 { kube::Error::Api(status) => status.message.clone(), other => describe(other) })]
    Kube(#[from] kube::Error),
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Tls(#[from] crate::tls::Error),
    #[error("the API server didn't answer in time")]
    Timeout,
    /// What the pass saw is out of date. It runs again.
    #[error("an object changed meanwhile")]
    Conflict,
    /// The rest of the pass is left to a later one.
    #[error("more urgent work came first")]
    Deferred,
    #[error("{}", .0.message)]
    Refused(crate::api::Problem),
    #[error("{0}")]
    Step(String),
}
