//! The names of labels, annotations, ports and paths, and of the objects that a Database creates.

use std::time::Duration;

use crate::protocol::Ordinal;
pub use crate::protocol::wire::AGENT_PORT;

pub const OPERATOR: &str = "database-operator";
pub const FINALIZER: &str = "db.example.com/deletion-policy";

pub const DATABASE_LABEL: &str = "db.example.com/database";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT_LABEL: &str = "db.example.com/component";
pub const ROLE_LABEL: &str = "db.example.com/role";
/// On the pods that an autoscaler is to measure.
pub const READS_LABEL: &str = "db.example.com/serves-reads";

pub const SWITCHOVER_ANNOTATION: &str = "db.example.com/switchover-to";
pub const FORCE_PROMOTE_ANNOTATION: &str = "db.example.com/force-promote";
/// With `true`, no index is rebuilt for an image that sorts text differently, and members serve all the same.
pub const ACCEPT_COLLATION_ANNOTATION: &str = "db.example.com/accept-collation-change";
/// A new value has a major upgrade that failed tried again.
pub const RETRY_UPGRADE_ANNOTATION: &str = "db.example.com/retry-upgrade";
/// A new value has an import's copy thrown away and made again.
pub const RETRY_IMPORT_ANNOTATION: &str = "db.example.com/retry-import";
/// On an upgrade's Job: what it was made for.
pub const PURPOSE_ANNOTATION: &str = "db.example.com/purpose";
/// On a rehearsal's pod: what its programs are to try, as JSON.
pub const REHEARSAL_ANNOTATION: &str = "db.example.com/rehearsal";
/// On a Database, and copied to its members' template: a new time replaces their pods.
pub const RESTARTED_AT_ANNOTATION: &str = "db.example.com/restarted-at";
/// On a Database: a new value replaces its gateway's pods, which then run the operator's present image.
pub const GATEWAY_RESTARTED_AT_ANNOTATION: &str = "db.example.com/gateway-restarted-at";
/// On a Database: one more maintenance window opens at this time.
pub const MAINTAIN_AT_ANNOTATION: &str = "db.example.com/maintain-at";
/// On a user's Secret: when its password was last rotated.
pub const ROTATED_AT_ANNOTATION: &str = "db.example.com/rotated-at";
/// On a claim that is larger than the spec asked for: the size that it did ask for.
pub const GROWN_FROM_ANNOTATION: &str = "db.example.com/grown-from";
/// On a child: the keys of the annotations that came from the spec, so that they go when they leave it.
pub const KEYS_ANNOTATION: &str = "db.example.com/annotations";
/// The same for the labels.
pub const LABEL_KEYS_ANNOTATION: &str = "db.example.com/labels";
/// On the Secrets of a Database that requires TLS unless its spec says otherwise.
pub const DEFAULT_TLS_MODE_ANNOTATION: &str = "db.example.com/default-tls-mode";
/// On a StatefulSet: when it was last asked to try again to make a pod.
pub const NUDGED_AT_ANNOTATION: &str = "db.example.com/nudged-at";
/// On the CronJob: the last backup that the operator started by itself.
pub const UNSCHEDULED_ANNOTATION: &str = "db.example.com/unscheduled-backup";
/// On a child: a hash of what the operator last wrote.
pub const RENDERED_ANNOTATION: &str = "db.example.com/rendered";
/// On a member pod: a hash of the settings that only a new pod can change.
pub const POD_SETTINGS_ANNOTATION: &str = "db.example.com/pod-settings";
/// On a member's or a gateway's pod: a hash of its certificate. A change makes the kubelet refresh the mounted Secret at once.
pub const CERTIFICATE_ANNOTATION: &str = "db.example.com/certificate";
/// On a member pod: the version of the Secret with the stores, for the same reason.
pub const STORE_ANNOTATION: &str = "db.example.com/store";

pub const MEMBER: &str = "member";
pub const BACKUP: &str = "backup";
pub const GATEWAY: &str = "gateway";
pub const ROTATION: &str = "rotation";
pub const RESTORE: &str = "restore";
pub const STORE: &str = "store";
pub const UPGRADE: &str = "upgrade";
pub const USER: &str = "user";
pub const TLS: &str = "tls";

/// Where the Docker Official images are.
pub const STOCK_IMAGES: &str = "docker.io/library/";

pub const SERVER_CONTAINER: &str = "database";
pub const METRICS_PORT: u16 = 9187;
/// How long a gateway whose pod was told to stop serves on for the clients that it has.
pub const GATEWAY_FAREWELL: Duration = Duration::from_mins(5);

pub const DEFAULT_DATABASE: &str = "app";
/// The `readwrite` account that always exists.
pub const DEFAULT_USER: &str = "database_owner";

/// The names that follow from a Database's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Names {
    pub namespace: String,
    pub name: String,
}

impl Names {
    fn suffixed(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}-{suffix}", self.name)
    }

    pub fn pod(&self, ordinal: Ordinal) -> String {
        self.suffixed(ordinal)
    }

    pub fn claim(&self, ordinal: Ordinal) -> String {
        format!("data-{}", self.pod(ordinal))
    }

    pub fn ordinal_of_pod(&self, pod: &str) -> Option<Ordinal> {
        let ordinal = pod.strip_prefix(&self.name)?.strip_prefix('-')?.parse().ok()?;
        (self.pod(ordinal) == pod).then_some(ordinal)
    }

    pub fn ordinal_of_claim(&self, claim: &str) -> Option<Ordinal> {
        self.ordinal_of_pod(claim.strip_prefix("data-")?)
    }

    pub fn primary_service(&self) -> String {
        self.suffixed("primary")
    }

    pub fn replicas_service(&self) -> String {
        self.suffixed("replicas")
    }

    pub fn members_service(&self) -> String {
        self.suffixed("members")
    }

    /// Its Deployment, its Secret, its disruption budget, and its Service for writes.
    pub fn gateway(&self) -> String {
        self.suffixed(GATEWAY)
    }

    pub fn gateway_read_service(&self) -> String {
        self.suffixed("gateway-read")
    }

    pub fn rotation_secret(&self) -> String {
        self.suffixed(ROTATION)
    }

    /// A Service's host name. It leaves out the cluster's domain, which differs between clusters.
    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    /// The CronJob and its claim.
    pub fn backup(&self) -> String {
        self.suffixed("backup")
    }

    /// The Job and its Service.
    pub fn restore_job(&self) -> String {
        self.suffixed(RESTORE)
    }

    pub fn rehearsal_job(&self) -> String {
        self.suffixed(UPGRADE)
    }

    /// The Job that brings an upgrade's image to a member's node.
    pub fn pull_job(&self, ordinal: Ordinal) -> String {
        self.suffixed(format!("pull-{ordinal}"))
    }

    pub fn store_secret(&self) -> String {
        self.suffixed(STORE)
    }

    pub fn credentials_secret(&self) -> String {
        self.suffixed("credentials")
    }

    pub fn user_secret(&self, user: &str) -> String {
        self.suffixed(format!("user-{}", user.to_lowercase().replace('_', "-")))
    }

    pub fn stream_secret(&self, stream: &str) -> String {
        self.suffixed(format!("stream-{stream}"))
    }

    pub fn ca_secret(&self) -> String {
        self.suffixed("ca")
    }

    pub fn member_tls_secret(&self) -> String {
        self.suffixed("member-tls")
    }

    pub fn backup_tls_secret(&self) -> String {
        self.suffixed("backup-tls")
    }

    /// Selects all its children.
    pub fn selector(&self) -> String {
        format!("{DATABASE_LABEL}={},{MANAGED_BY_LABEL}={OPERATOR}", self.name)
    }

    pub fn member_selector(&self) -> String {
        format!("{COMPONENT_LABEL}={MEMBER},{DATABASE_LABEL}={}", self.name)
    }

    pub fn read_selector(&self) -> String {
        format!("{},{READS_LABEL}=true", self.member_selector())
    }

    pub fn of(metadata: &kube::api::ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }

    /// The Database that an object's labels say it belongs to.
    pub fn owning(metadata: &kube::api::ObjectMeta) -> Option<Self> {
        let labels =
            metadata.labels.as_ref().filter(|all| all.get(MANAGED_BY_LABEL).is_some_and(|by| by == OPERATOR))?;
        Some(Self { namespace: metadata.namespace.clone()?, name: labels.get(DATABASE_LABEL)?.clone() })
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
