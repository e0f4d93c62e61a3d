//! A Kubernetes operator for replicated PostgreSQL and MySQL. docs/architecture.md is the map.
//!
//! The modules are public so that the tests can reach them. The product's contract is the `Database` API, the
//! chart and the command line.

pub mod agent;
pub mod api;
pub mod backup;
pub mod engine;
pub mod gateway;
pub mod import;
pub mod manifests;
pub mod metrics;
pub mod operator;
pub mod plan;
pub mod protocol;
pub mod tls;
pub mod util;
