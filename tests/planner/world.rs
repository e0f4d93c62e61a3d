//! Builds what a pass sees: a healthy Database, which each test then changes in one way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use database_operator::api::names::Names;
use database_operator::api::{Database, DatabaseStatus, validate};
use database_operator::manifests::AgentImage;
use database_operator::plan::AccountsProgress;
use database_operator::plan::{self, ByName, Certificates, Children, Contact, Kind, Password, Snapshot, Step};
use database_operator::protocol::{
    Capability, Epoch, HistoryId, MemberId, MemberState, Mode, Ordinal, Origin, Quorum, Record, Role, ServerState,
};
use database_operator::tls::{Authority, Holder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::objects::{merge, write, write_child};

pub const NOW: &str = "2026-05-01T12:00:00Z";
pub const LONG_AGO: &str = "2026-05-01T11:00:00Z";

/// The member on pod N has the id N.
pub fn id(ordinal: Ordinal) -> MemberId {
    MemberId(ordinal.into())
}

/// Pod 0 is the primary of epoch 1, and the first five vote.
pub fn record(size: u8) -> Record {
    let (seats, pod) = (size.min(5), |ordinal| (id(ordinal), ordinal));
    Record {
        uid: "uid".into(),
        history: HistoryId("archive".into()),
        adopted_as: None,
        epoch: Epoch(1),
        revision: 9,
        primary: Some(id(0)),
        previous: None,
        voters: (0..seats).map(pod).collect(),
        acks: seats / 2,
        enforce: Quorum {
            members: (1..seats).map(id).collect(),
            acks: seats / 2,
            readers: (seats..size).map(pod).collect(),
        },
        mode: Mode::Serving,
        origin: Origin::Empty,
        size,
        forks: Vec::new(),
        change: None,
        trial: None,
        strays: Default::default(),
        former_primaries: Vec::new(),
        rolled_back: Default::default(),
        upgrade: None,
        series: None,
        upgraded_in: None,
        importing: false,
        standby: None,
        ancestors: Vec::new(),
        requires: (size > seats).then_some(Capability::Readers).into_iter().collect(),
        unknown: Default::default(),
    }
}

pub fn serving(record: &Record, ordinal: Ordinal) -> MemberState {
    let as_primary = Role::Primary { followers: record.enforce.followers(), stalled: false };
    MemberState {
        id: id(ordinal),
        capabilities: Capability::all(),
        has_data: true,
        record: Some(record.clone()),
        server: ServerState::Running,
        role: if record.primary == Some(id(ordinal)) { as_primary } else { Role::Replica { streaming: true } },
        marker: Some(record.stamp()),
        open: true,
        leaving: false,
        version: "17.6".into(),
        problem: None,
        primary_silent: false,
        archive: None,
        restore: None,
        joined: None,
        configuration: None,
        disk: None,
        strays: Default::default(),
        beat: None,
        gaps: Vec::new(),
        stale: false,
        data: Default::default(),
        donor: None,
        import: None,
        standby: None,
        streams: Default::default(),
        gateways: Default::default(),
        upgrade: None,
    }
}

/// What the API server gives every new object.
fn fresh(name: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "creationTimestamp": LONG_AGO}})
}

/// Merges `patch` into the object of that name, which it creates if need be.
pub fn put<K: Serialize + DeserializeOwned>(objects: &mut ByName<K>, name: &str, patch: Value) {
    let base = (!objects.contains_key(name)).then(|| fresh(name));
    write(objects, name, base, &patch);
}

pub struct World(pub Snapshot);

impl World {
    /// A Database that has just been applied. Its backups are suspended, so that none starts by itself.
    pub fn new(replicas: u8) -> Self {
        let database: Database = serde_json::from_value(json!({
            "metadata": {"name": "db", "namespace": "ns", "uid": "uid", "generation": 1},
            "spec": {
                "engine": "postgresql", "version": "17.6", "storageSize": "1Gi", "replicas": replicas,
                "users": [{"name": "app"}], "backup": {"schedule": "0 2 * * *", "suspend": true},
            },
        }))
        .unwrap();
        let authority = Authority::generate(SystemTime::now()).unwrap();
        let [operator, member, backup] = [Holder::Operator, Holder::Member, Holder::Backup]
            .map(|holder| authority.renew(None, holder, &[], SystemTime::now()).unwrap());
        let passwords = ["database_owner", "app"].map(|user| (user.to_string(), Ok(Password("secret".into()))));
        let children = Children::none(Names::of(&database.metadata));
        Self(Snapshot {
            desired: validate(&database, "postgres"),
            database: Arc::new(database),
            now: NOW.parse().unwrap(),
            children,
            agents: BTreeMap::new(),
            nodes: BTreeMap::new(),
            storage_classes: BTreeMap::new(),
            certificates: Certificates { authority, operator, member, backup, gateway: None, problem: None },
            fresh_password: Password("fresh".into()),
            passwords: passwords.into(),
            referenced: BTreeMap::new(),
            source: None,
            accounts: AccountsProgress::default(),
            fresh_archive: "fresh".into(),
            agent_image: AgentImage { name: "operator:1".into(), pull_policy: "Never".into() },
            platform_assigns_user: false,
        })
    }

    pub fn healthy(replicas: u8) -> Self {
        let (mut world, record) = (Self::new(replicas), record(replicas));
        world.settle();
        world.set_status(DatabaseStatus { replication: Some(record.clone()), ..world.status() });
        for ordinal in 0..replicas {
            world.0.agents.insert(
                ordinal,
                Contact { state: Some(serving(&record, ordinal)), connected: true, silence: Duration::ZERO },
            );
            world.start_pod(ordinal);
            put(&mut world.0.children.claims, &format!("data-db-{ordinal}"), json!({"status": {"phase": "Bound"}}));
        }
        world.settle();
        world
    }

    /// Makes a ready pod from the StatefulSet's template.
    pub fn start_pod(&mut self, ordinal: Ordinal) {
        let mut pod = json!(self.0.children.stateful_sets["db"].spec.as_ref().unwrap().template);
        let status =
            json!({"podIP": format!("127.0.0.{}", ordinal + 1), "conditions": [{"type": "Ready", "status": "True"}]});
        merge(&mut pod, &json!({"spec": {"nodeName": format!("node-{ordinal}")}, "status": status}));
        put(&mut self.0.children.pods, &format!("db-{ordinal}"), pod);
    }

    pub fn silence(&mut self, ordinal: Ordinal) {
        let contact = self.0.agents.get_mut(&ordinal).unwrap();
        (contact.connected, contact.silence) = (false, Duration::from_secs(60));
    }

    pub fn state(&mut self, ordinal: Ordinal) -> &mut MemberState {
        self.0.agents.get_mut(&ordinal).unwrap().state.as_mut().unwrap()
    }

    pub fn edit(&mut self, patch: Value) {
        let mut database = json!(*self.0.database);
        merge(&mut database, &patch);
        self.0.database = Arc::new(serde_json::from_value(database).unwrap());
        self.0.desired = validate(&self.0.database, "postgres");
    }

    fn set_status(&mut self, status: DatabaseStatus) {
        Arc::make_mut(&mut self.0.database).status = Some(status);
        self.0.desired = validate(&self.0.database, "postgres");
    }

    pub fn status(&self) -> DatabaseStatus {
        plan::report(&plan::plan(&self.0), &[], None)
    }

    /// The steps of one pass, in words, without the assignments that every pass sends.
    pub fn steps(&self) -> Vec<String> {
        let steps = plan::plan(&self.0).steps.into_iter().filter(|step| !matches!(step, Step::Send(_)));
        steps.map(|step| format!("{step:?}")).collect()
    }

    /// Takes what one pass creates and changes as done. Deletions are left undone, for the test to see.
    pub fn pass(&mut self) {
        let (steps, status) = (plan::plan(&self.0).steps, self.status());
        for step in steps {
            let (kind, name, object, is_whole) = match step {
                Step::Create(kind, object) | Step::Replace(kind, object) => {
                    (kind, object["metadata"]["name"].as_str().unwrap().into(), object, true)
                }
                Step::Patch { kind, name, patch } => (kind, name, patch, false),
                Step::Route { service, pod, .. } => (Kind::Service, service, Step::route_patch(None, &pod), false),
                Step::SetImage { pod, image, settings_hash } => {
                    (Kind::Pod, pod, Step::image_patch(&image, &settings_hash), false)
                }
                Step::SyncAccounts { digest, .. } => {
                    self.0.accounts =
                        AccountsProgress { digest: Some(digest), outcome: Some(Ok(Default::default())), due: false };
                    continue;
                }
                Step::Send(_) | Step::Delete { .. } => continue,
            };
            let children = &mut self.0.children;
            write_child(children, kind, &name, is_whole.then(|| fresh(&name)), &object);
            if kind == Kind::StatefulSet {
                put(&mut children.stateful_sets, &name, json!({"status": {"replicas": 1}}));
            }
        }
        self.set_status(status);
    }

    pub fn settle(&mut self) {
        (0..6).for_each(|_| self.pass());
    }
}
