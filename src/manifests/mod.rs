//! Takes a validated Database and gives its Kubernetes objects, one file for each kind.

pub mod budget;
pub mod claims;
pub mod cron_job;
pub mod gateway;
mod metadata;
mod pod;
mod pod_settings;
pub mod restore_job;
pub mod secrets;
pub mod services;
pub mod stateful_set;
pub mod upgrade_jobs;
mod volumes;

pub use metadata::{Labels, add_from_spec, annotate};
pub use pod::RUN;
pub use pod_settings::{AgentImage, PodSettings};
