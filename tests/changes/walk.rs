//! A seeded walk over the spec, under write load. After each step the Database equals a fresh one with its spec, or
//! has refused the edit and is as it was. WALK_SEED and WALK_STEPS choose the long one.

use std::time::{Duration, Instant};

use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::api::Phase;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::common::kube::{earlier_version, version};
use crate::common::lab::Subject;
use crate::common::{eventually, same};
use crate::likeness::{self, Likeness};

/// Each field with the values that it may get. Null removes it.
fn valid(engine: Engine, is_long: bool) -> Vec<(&'static str, Value)> {
    let (reloaded, fixed) = match engine {
        Postgresql => ("default_statistics_target", "max_locks_per_transaction"),
        Mysql => ("lock_wait_timeout", "innodb_open_files"),
    };
    let balancer =
        json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"], "annotations": {"a/b": "c"}});
    let spread =
        json!([{"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]);
    let term = json!({"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let pods = json!([
        null,
        {"labels": {"team": "a"}, "annotations": {"note": "b"}, "tolerations": [{"key": "t", "operator": "Exists"}]},
        {"nodeSelector": {"kubernetes.io/os": "linux"}, "topologySpreadConstraints": spread, "affinity": affinity},
        {"securityContext": {"runAsUser": 12345}, "serviceAccountName": "default"},
    ]);
    let mut fields = vec![
        ("replicas", if is_long { json!([1, 2, 3, 4, 5]) } else { json!([1, 2, 3]) }),
        ("parameters", json!([null, {reloaded: 77}, {fixed: 200, reloaded: 88}, {fixed: 40}])),
        ("resources", json!([null, {"limits": {"memory": "1Gi"}}, {"requests": {"cpu": "50m"}}])),
        ("pod", pods),
        (
            "services",
            json!([null, {"primary": balancer}, {"replicas": {"type": "NodePort"}, "primary": {"annotations": {"d": "e"}}}]),
        ),
        ("tls", json!([null, {"mode": "Required"}, {"mode": "Optional", "dnsNames": ["db.example.org"]}])),
        ("users", json!([null, [{"name": "a"}], [{"name": "b", "privileges": "readwrite"}]])),
        ("storageSize", json!(["1280Mi", "1536Mi", "2Gi"])),
        ("storageAutoGrow", json!([null, {"limit": "4Gi"}])),
        ("replication", json!([null, {"durability": "Preferred"}, {"failoverTimeoutSeconds": 5}])),
        ("backup", json!([null, {"schedule": "@yearly", "suspend": true}])),
        ("hibernate", json!([true])),
        ("paused", json!([true])),
    ];
    if is_long {
        fields.push(("version", json!([version(engine), earlier_version(engine)])));
    } else {
        // Those that reach the servers, so that a few steps have them all.
        fields.retain(|(name, _)| {
            ["replicas", "parameters", "resources", "tls", "storageSize", "hibernate"].contains(name)
        });
    }
    fields
}

/// A field, its value, and what `Stalled` must say.
fn invalid(engine: Engine) -> Vec<(&'static str, Value, &'static str)> {
    vec![
        ("parameters", json!({"max_conections": 200}), "the nearest is max_connections"),
        ("parameters", json!({"port": 1}), "spec.parameters.port: is reserved"),
        ("version", json!(if engine == Mysql { "8.0" } else { "13.4" }), "can't change in place"),
        ("storageSize", json!("512Mi"), "can't shrink"),
        ("resources", json!({"limits": {"memory": "16Mi"}}), "is too low"),
        ("tls", json!({"secretName": "absent"}), "the Secret absent doesn't exist"),
        ("image", json!("nothing:1"), "can't pull the image"),
    ]
}

struct Walk {
    subject: Subject,
    spec: Value,
    random: StdRng,
    fields: Vec<(&'static str, Value)>,
    /// The fields that haven't had their turn in this round.
    due: Vec<(&'static str, Value)>,
}

impl Walk {
    async fn set(&mut self, field: &str, value: Value) {
        println!("{:?}: {field} = {value}", self.subject.db.engine);
        self.spec[field] = value;
        self.spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        self.subject.db.apply(self.spec.clone()).await;
    }

    async fn edit(&mut self) {
        if self.due.is_empty() {
            self.due = self.fields.clone();
            self.due.shuffle(&mut self.random);
        }
        let (field, values) = self.due.pop().unwrap();
        let mut values = values.as_array().unwrap().clone();
        let bytes = |size: &Value| database_operator::api::quantity::bytes(size.as_str().unwrap());
        values.retain(|value| {
            *value != self.spec[field] && (field != "storageSize" || bytes(value) > bytes(&self.spec[field]))
        });
        if let Some(value) = values.choose(&mut self.random) {
            self.set(field, value.clone()).await;
        }
    }

    async fn linger(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.random.random_range(0..6000))).await;
    }

    async fn await_like(&self, expected: &Likeness) {
        eventually("every member is like the fresh one", 20, async || {
            let members = likeness::of(&self.subject).await?;
            same(json!(members.len()), self.spec["replicas"].clone())?;
            members.iter().try_for_each(|own| same(likeness::differences(own, expected), [""; 0]))
        })
        .await;
    }

    /// Some edits, each in the middle of the change before it. Gives what a fresh Database with the spec is like.
    async fn step(&mut self) -> Likeness {
        for _ in 0..self.random.random_range(2..5) {
            self.edit().await;
            self.linger().await;
        }
        if self.spec["paused"] == true {
            self.set("paused", Value::Null).await;
        }
        if self.spec["hibernate"] == true {
            self.subject.db.await_status("it sleeps", 120, |status| status.phase == Phase::Hibernated).await;
            self.set("hibernate", Value::Null).await;
        }
        let mut spec = self.spec.clone();
        spec["replicas"] = 1.into();
        let (fresh, _) =
            tokio::join!(Subject::start(self.subject.db.engine, "fresh", spec), self.subject.db.await_ready());
        let expected = eventually("the fresh one answers", 20, async || likeness::of(&fresh).await).await.remove(0);
        self.await_like(&expected).await;
        expected
    }

    async fn stumble(&mut self, expected: &Likeness) {
        let (field, value, saying) = invalid(self.subject.db.engine).choose(&mut self.random).unwrap().clone();
        let good = self.spec[field].clone();
        // The rest of `tls` would still apply.
        let value = if field == "tls" { json!({"mode": good["mode"], "secretName": "absent"}) } else { value };
        self.set(field, value).await;
        let says = |status: &database_operator::api::DatabaseStatus| {
            status.is("Stalled") && status.condition("Stalled").unwrap().message.contains(saying)
        };
        self.subject.db.await_status(saying, 120, says).await;
        if field != "image" && good["dnsNames"].is_null() {
            self.await_like(expected).await;
        }
        self.set(field, good).await;
    }
}

async fn walk(engine: Engine, seed: u64, steps: u64, is_long: bool) {
    let spec = json!({"replicas": 3, "storageClassName": "sized", "storageSize": "1Gi"});
    let subject = Subject::start(engine, "walk", spec.clone()).await;
    let random = StdRng::seed_from_u64(seed);
    let mut walk = Walk { subject, spec, random, fields: valid(engine, is_long), due: Vec::new() };
    for number in 1..=steps {
        let (started, ledger) = (Instant::now(), walk.subject.ledger().await);
        let expected = walk.step().await;
        if number % 2 == 1 {
            walk.stumble(&expected).await;
        }
        walk.subject.verify(ledger).await;
        println!("{engine:?}: seed {seed}, step {number} of {steps} took {:.0?}", started.elapsed());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn short() {
    tokio::join!(walk(Postgresql, 1, 2, false), walk(Mysql, 1, 2, false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn long() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let (seed, steps) = (setting("WALK_SEED", 2), setting("WALK_STEPS", 6));
    tokio::join!(walk(Postgresql, seed, steps, true), walk(Mysql, seed, steps, true));
}
