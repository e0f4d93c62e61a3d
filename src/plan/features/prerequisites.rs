//! What the Jobs that copy a member depend on.

use chrono::{DateTime, Utc};
use k8s_openapi::api::storage::v1::StorageClass;

use crate::manifests::AgentImage;
use crate::plan::ByName;
use crate::plan::facts::template::Template;

pub struct Prerequisites<'a> {
    pub template: Option<&'a Template>,
    pub agent_image: &'a AgentImage,
    pub storage_classes: &'a ByName<StorageClass>,
    pub is_store_ready: bool,
    pub has_tried_accounts: bool,
    pub is_asleep: bool,
    /// When the last major upgrade passed its point of no return.
    pub upgraded_at: Option<DateTime<Utc>>,
}
