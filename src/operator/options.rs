//! The operator's command line.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use crate::api::Engine;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The operator's own image, from which database pods copy the agent
    #[arg(long)]
    pub agent_image: String,
    /// The pull policy for that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub agent_image_pull_policy: String,
    /// The repository of the PostgreSQL images
    #[arg(long, default_value = "docker.io/library/postgres")]
    pub postgresql_repository: String,
    /// The repository of the MySQL images
    #[arg(long, default_value = "docker.io/library/mysql")]
    pub mysql_repository: String,
    /// Watch only these namespaces, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Manage only the Databases that match this label selector, such as tier=gold
    #[arg(long)]
    pub selector: Option<String>,
    /// How many Databases are reconciled at once. As many again may be failing over
    #[arg(long, default_value = "16")]
    pub concurrency: NonZeroU16,
    /// How often each Database is checked although nothing changed. This also undoes changes made in SQL
    #[arg(long, default_value = "300")]
    pub resync_seconds: NonZeroU32,
    /// The most requests a second to the API server, apart from those for the Lease
    #[arg(long, default_value = "100")]
    pub api_requests_per_second: NonZeroU32,
    /// Read neither Nodes nor StorageClasses. A primary then doesn't leave a node that is only cordoned
    #[arg(long)]
    pub no_watch_nodes: bool,
    /// Set no user or group on database pods, since OpenShift assigns them
    #[arg(long)]
    pub openshift: bool,
    /// The Lease in the operator's own namespace by which its pods elect a leader
    #[arg(long, default_value = "database-operator")]
    pub lease_name: String,
    /// This process's name in the Lease
    #[arg(long, env = "POD_NAME", default_value = "database-operator")]
    pub identity: String,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value = "8080")]
    pub http_port: u16,
}

impl Options {
    pub(super) fn repository(&self, engine: Engine) -> &str {
        match engine {
            Engine::Postgresql => &self.postgresql_repository,
            Engine::Mysql => &self.mysql_repository,
        }
    }

    pub(super) fn resync(&self) -> Duration {
        Duration::from_secs(self.resync_seconds.get().into())
    }
}
