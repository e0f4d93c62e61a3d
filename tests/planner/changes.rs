//! Changes of a running Database: parameters, rollouts, storage, hibernation and pause.

use database_operator::api::Phase;
use database_operator::plan::{self, Step};
use database_operator::protocol::{Configuration, Disk, Objection, Orders, ParameterVerdict, Parameters, digest};
use serde_json::{Value, json};

use crate::world::{LONG_AGO, World, put};

pub fn orders(world: &World) -> Orders {
    let Step::Send(orders) = plan::plan(&world.0).steps.remove(0) else { panic!("orders come first") };
    *orders
}

pub fn condition(world: &World, kind: &str) -> String {
    let status = world.status();
    let condition = status.condition(kind).unwrap();
    format!("{:?} {}: {}", condition.status, condition.reason, condition.message)
}

pub fn edit(world: &mut World, spec: Value) {
    let generation = world.0.database.metadata.generation.unwrap() + 1;
    world.edit(json!({"metadata": {"generation": generation}, "spec": spec}));
}

/// A member's word on `parameters`: it runs with them, but for a restart.
pub fn configure(world: &mut World, ordinal: u8, parameters: &Parameters, needs_restart: bool) {
    let (of, certificates) = (digest(parameters), world.0.certificates.member.digest());
    let verdict = Some(ParameterVerdict { of: of.clone(), objection: None });
    world.state(ordinal).configuration = Some(Configuration {
        parameters: Some(of),
        needs_restart,
        requires_tls: true,
        certificates,
        verdict,
        ..Configuration::default()
    });
}

pub fn judge(world: &mut World, ordinal: u8, parameters: &Parameters, problem: Option<&str>) {
    let objection =
        problem.map(|problem| Objection { name: parameters.keys().next().cloned(), problem: problem.into() });
    world.state(ordinal).configuration.as_mut().unwrap().verdict =
        Some(ParameterVerdict { of: digest(parameters), objection });
}

pub fn configured(replicas: u8) -> World {
    let mut world = World::healthy(replicas);
    (0..replicas).for_each(|ordinal| configure(&mut world, ordinal, &Parameters::new(), false));
    world
}

#[test]
fn what_needs_no_server_to_be_refused_names_its_field() {
    let limit = |memory: &str| json!({"limits": {"memory": memory}});
    for (spec, message) in [
        (json!({"parameters": {"FSync": false}}), "spec.parameters.FSync: is reserved"),
        (json!({"parameters": {"primary_conninfo": ""}}), "is reserved"),
        (json!({"engine": "mysql", "parameters": {"loose-sync-binlog": 0}}), "is reserved"),
        (json!({"parameters": {"a = 1\nfsync": 0}}), "is not a parameter's name"),
        (json!({"parameters": {"work_mem": "1MB\nfsync = off"}}), "spec.parameters.work_mem: must be one line"),
        (json!({"engine": "mysql", "parameters": {"report_host": " \nsync_binlog=0 #"}}), "must be one line"),
        (json!({"engine": "mysql", "parameters": {"innodb_flush_method": "nosync"}}), "can lose commits"),
        (json!({"parameters": {"search_path": ["a", "b"]}}), "join a list with commas"),
        (json!({"parameters": {"work_mem": 1, "Work_Mem": 2}}), "is there twice"),
        (json!({"parameters": {"max_connections": 3}}), "must be at least 20"),
        (json!({"parameters": {"shared_buffers": "1 GB"}, "resources": limit("1Gi")}), "doesn't fit into"),
        (json!({"parameters": {"shared_buffers": 131072}, "resources": limit("1Gi")}), "use at most 832MB"),
        (json!({"resources": limit("64Mi")}), "spec.resources.limits.memory: is too low"),
        (json!({"storageAutoGrow": {"limit": "512Mi"}}), "spec.storageAutoGrow.limit"),
    ] {
        let mut world = World::new(1);
        world.edit(json!({"spec": spec}));
        let refusals = &world.0.desired.problems;
        assert!(refusals.len() == 1 && refusals[0].message.contains(message), "{spec}: {refusals:?}");
    }
    let mut world = World::new(1);
    world.edit(json!({"spec": {"parameters": {" JIT": false, "random-page-cost": 1.1, "work_mem": "8MB\n"}}}));
    assert_eq!(
        json!(world.0.desired.parameters.get()),
        json!({"jit": "off", "random_page_cost": "1.1", "work_mem": "8MB"})
    );
}

#[test]
fn a_downgrade_that_the_engine_cannot_do_is_refused() {
    let mut world = World::new(1);
    world.edit(json!({"spec": {"engine": "mysql", "version": "8.0.32"}, "status": {"version": "8.0.33"}}));
    let facts = database_operator::plan::Facts::of(&world.0);
    assert_eq!(
        facts.problems[0].message,
        "spec.version: 8.0.32 can't start on the data of 8.0.33; use 8.0.33 or later"
    );
}

#[test]
fn parameters_are_used_once_passed_kept_once_proven_and_taken_back_on_an_objection() {
    let mut world = configured(3);
    let in_use = |world: &World| orders(world).assignment.unwrap().settings.parameters;
    let [good, bad] = ["1MB", "2MB"].map(|value| Parameters::from([("work_mem".into(), value.into())]));
    edit(&mut world, json!({"parameters": good}));
    assert_eq!((in_use(&world), orders(&world).proposal), (Parameters::new(), Some(good.clone())));
    assert_eq!(world.status().phase, Phase::Updating);
    [0, 1].into_iter().for_each(|ordinal| judge(&mut world, ordinal, &good, None));
    assert_eq!(in_use(&world), Parameters::new());
    judge(&mut world, 2, &good, None);
    assert_eq!((in_use(&world), world.status().applied_parameters), (good.clone(), Parameters::new()));
    configure(&mut world, 1, &good, false);
    world.pass();
    assert!(!world.status().is("Ready") && orders(&world).proposal.is_none());
    [0, 2].into_iter().for_each(|ordinal| configure(&mut world, ordinal, &good, false));
    assert!(world.status().is("Ready"));

    edit(&mut world, json!({"parameters": bad}));
    judge(&mut world, 0, &bad, None);
    judge(&mut world, 2, &bad, Some("it doesn't start"));
    assert_eq!(in_use(&world), good);
    assert_eq!(condition(&world, "Stalled"), "True InvalidSpec: spec.parameters.work_mem: it doesn't start");
}

#[test]
fn a_restart_for_parameters_waits_for_every_member_s_word_and_for_the_last_one_to_catch_up() {
    let (mut world, wanted) = (configured(3), Parameters::from([("max_connections".into(), "200".into())]));
    edit(&mut world, json!({"parameters": wanted}));
    configure(&mut world, 0, &wanted, true);
    assert_eq!(world.steps(), ["update Secret db-store"], "backups are verified with the parameters");
    world.pass();
    assert_eq!((world.steps(), world.status().replication.unwrap().change), (Vec::new(), None));
    [1, 2].into_iter().for_each(|ordinal| configure(&mut world, ordinal, &wanted, true));
    assert_eq!(world.steps(), ["delete Pod db-2"]);

    configure(&mut world, 2, &wanted, false);
    let before = world.status().replication.unwrap();
    world.state(2).joined = Some(before.stamp());
    world.pass();
    let after = world.status().replication.unwrap();
    assert_eq!((after.revision, world.steps()), (before.revision + 1, Vec::new()));
    [0, 1].into_iter().for_each(|ordinal| world.state(ordinal).marker = Some(after.stamp()));
    assert_eq!(world.steps(), [""; 0]);
    world.state(2).marker = Some(after.stamp());
    assert_eq!(world.steps(), ["delete Pod db-1"]);
}

#[test]
fn a_revert_replaces_a_replica_that_runs_and_does_not_serve() {
    let mut world = World::healthy(3);
    edit(&mut world, json!({"pod": {"labels": {"isolated": "yes"}}}));
    world.settle();
    world.0.children.pods.remove("db-2");
    world.start_pod(2);
    world.state(2).open = false;
    world.settle();
    assert_eq!(world.steps(), [""; 0]);
    edit(&mut world, json!({"pod": null}));
    world.settle();
    assert_eq!(world.steps(), ["delete Pod db-2"]);
}

#[test]
fn a_lower_limit_waits_for_the_smaller_cache() {
    let mut world = World::new(1);
    let spec = json!({"parameters": {"shared_buffers": "128MB"}, "resources": {"limits": {"memory": "1Gi"}}});
    world.edit(json!({"spec": spec, "status": {"appliedParameters": {"shared_buffers": "6GB"}}}));
    assert!(world.0.desired.resources.get().is_none() && world.0.desired.parameters.get().is_some());
    world.edit(json!({"status": {"appliedParameters": {"shared_buffers": "128MB"}}}));
    assert!(world.0.desired.resources.get().is_some());
}

#[test]
fn a_new_restart_time_replaces_the_pods_and_its_removal_does_not() {
    let mut world = World::healthy(1);
    let annotate = |world: &mut World, time: Value| {
        world.edit(json!({"metadata": {"annotations": {"db.example.com/restarted-at": time}}}));
        world.settle();
        world.steps()
    };
    assert_eq!(annotate(&mut world, json!("2026-05-01T12:00:00Z")), ["delete Pod db-0"]);
    world.start_pod(0);
    for same in [json!("2026-05-01T14:00:00+02:00"), json!(null), json!("now")] {
        assert_eq!(annotate(&mut world, same), [""; 0]);
    }
    assert!(condition(&world, "Stalled").contains("restarted-at must be a time"));
}

#[test]
fn claims_grow_by_themselves_once_for_each_filling_and_up_to_the_limit() {
    let mut world = World::healthy(2);
    let set_capacity = |world: &mut World, size: &str| {
        for claim in ["data-db-0", "data-db-1"] {
            put(&mut world.0.children.claims, claim, json!({"status": {"capacity": {"storage": size}}}));
        }
    };
    let fill = |world: &mut World, mib: u64, used_percent| {
        world.state(1).disk = Some(Disk { bytes: mib << 20, used_percent, free_bytes: 64 << 20 });
        world.settle();
        let sizes = ["data-db-0", "data-db-1"]
            .map(|name| json!(*world.0.children.claims[name])["spec"]["resources"]["requests"]["storage"].clone());
        assert_eq!(sizes[0], sizes[1]);
        sizes[0].clone()
    };
    set_capacity(&mut world, "1Gi");
    assert_eq!(fill(&mut world, 980, 90), "1Gi", "it is off by default");
    edit(&mut world, json!({"storageAutoGrow": {"limit": "2Gi"}}));
    assert_eq!(fill(&mut world, 980, 79), "1Gi");
    assert_eq!(fill(&mut world, 90_000, 85), "1Gi", "a shared file system");
    assert_eq!(fill(&mut world, 980, 80), "1536Mi");
    set_capacity(&mut world, "1536Mi");
    assert_eq!(fill(&mut world, 980, 81), "1536Mi", "a stale report");
    assert_eq!(fill(&mut world, 1490, 81), "2Gi");
    set_capacity(&mut world, "2Gi");
    assert_eq!(fill(&mut world, 2000, 90), "2Gi");
    edit(&mut world, json!({"storageAutoGrow": null}));
    assert!(world.status().is("Ready"));
    edit(&mut world, json!({"storageSize": "512Mi"}));
    assert!(condition(&world, "Stalled").contains("can't shrink; set it to 1Gi or more"));
}

#[test]
fn a_claim_that_grows_only_when_mounted_anew_gets_a_new_pod_and_one_that_fails_is_reported() {
    let mut world = World::healthy(3);
    edit(&mut world, json!({"storageSize": "2Gi"}));
    world.settle();
    let report = |world: &mut World, kind: &str| {
        let conditions =
            json!([{"type": kind, "status": "True", "lastTransitionTime": "2026-05-01T11:30:00Z", "message": "quota"}]);
        put(
            &mut world.0.children.claims,
            "data-db-1",
            json!({"status": {"capacity": {"storage": "1Gi"}, "conditions": conditions}}),
        );
    };
    report(&mut world, "Resizing");
    assert_eq!(condition(&world, "Ready"), "False Growing: waiting for the claim data-db-1 to grow");
    report(&mut world, "ControllerResizeError");
    assert!(condition(&world, "Stalled").starts_with("True GrowthFailed"));
    report(&mut world, "FileSystemResizePending");
    world.pass();
    assert_eq!(world.steps(), ["delete Pod db-1"]);
}

#[test]
fn hibernation_closes_the_primary_first_and_waits_for_a_deleted_claim() {
    let mut world = World::healthy(3);
    let size = |world: &World| world.0.children.stateful_sets["db"].spec.as_ref().unwrap().replicas;
    edit(&mut world, json!({"hibernate": true}));
    world.settle();
    assert!(orders(&world).assignment.unwrap().settings.hibernating && size(&world) == Some(3));
    world.state(0).open = false;
    world.settle();
    assert!(size(&world) == Some(0) && !world.status().is("Ready"));
    world.0.children.pods.clear();
    world.0.agents.clear();
    world.settle();
    let status = world.status();
    assert!(
        status.phase == Phase::Hibernated && status.is("Ready") && !status.is("Available") && !status.is("Degraded")
    );
    assert_eq!(world.0.children.cron_jobs["db-backup"].spec.as_ref().unwrap().suspend, Some(true));

    let mut world = World::healthy(1);
    put(&mut world.0.children.claims, "data-db-0", json!({"metadata": {"deletionTimestamp": LONG_AGO}}));
    edit(&mut world, json!({"hibernate": true}));
    assert!(!orders(&world).assignment.unwrap().settings.hibernating && world.status().is("Stalled"));
}

#[test]
fn a_paused_database_gets_no_write_and_says_when_one_is_due() {
    let mut world = World::healthy(3);
    edit(&mut world, json!({"paused": true}));
    assert!(condition(&world, "Ready").starts_with("True Paused"));
    edit(&mut world, json!({"replicas": 5, "version": "17.7"}));
    assert_eq!((world.steps(), orders(&world).assignment), (Vec::new(), None));
    assert!(condition(&world, "Stalled").starts_with("True Paused"));
}

#[test]
fn on_openshift_no_pod_has_a_fixed_user_or_group() {
    for (assigns, user) in [(false, json!(999)), (true, json!(null))] {
        let mut world = World::healthy(1);
        world.0.platform_assigns_user = assigns;
        world.settle();
        let (members, jobs) =
            (json!(*world.0.children.stateful_sets["db"]), json!(*world.0.children.cron_jobs["db-backup"]));
        for template in [&members["spec"]["template"], &jobs["spec"]["jobTemplate"]["spec"]["template"]] {
            let context = &template["spec"]["securityContext"];
            assert_eq!(["runAsUser", "runAsGroup", "fsGroup"].map(|key| &context[key]), [&user; 3]);
            assert_eq!(context["runAsNonRoot"], true);
        }
    }
}

#[test]
fn commits_wait_for_more_replicas_only_once_the_new_members_are_there_and_have_caught_up() {
    let acks = |world: &World| world.status().replication.unwrap().enforce.acks;
    let mut world = World::healthy(3);
    edit(&mut world, json!({"replicas": 5}));
    assert_eq!(acks(&world), 1);

    let mut world = World::healthy(2);
    let stamp = world.status().replication.unwrap().stamp();
    world.edit(json!({"status": {"replication": {"acks": 0, "enforce": {"acks": 0}}}}));
    assert_eq!(acks(&world), 1);
    world.state(1).joined = Some(stamp);
    assert_eq!((acks(&world), world.status().replication.unwrap().revision), (0, stamp.revision + 1));
}

#[test]
fn a_declared_extension_has_its_library_loaded_by_a_rollout_unless_the_agents_are_older() {
    let mut world = configured(3);
    edit(&mut world, json!({"databases": [{"name": "app", "extensions": ["citext", "pg_stat_statements"]}]}));
    let libraries = orders(&world).assignment.unwrap().settings.libraries;
    assert_eq!(libraries, ["pg_stat_statements"]);
    let outdated =
        |world: &World| plan::plan(&world.0).facts.cluster.members.values().filter(|own| own.outdated).count();
    assert_eq!(outdated(&world), 0);
    let capabilities = std::mem::take(&mut world.state(1).capabilities);
    assert!(condition(&world, "SpecUnused").contains("run kubectl db restart"));
    world.state(1).capabilities = capabilities;

    let mut take_up = |libraries: &[String], needs_restart| {
        for ordinal in 0..3 {
            let own = world.state(ordinal).configuration.as_mut().unwrap();
            (own.libraries, own.needs_restart) = (Some(libraries.into()), needs_restart);
        }
        assert!(world.status().condition("SpecUnused").is_none());
        (plan::plan(&world.0).facts.cluster.members[&0].configuring, outdated(&world))
    };
    assert_eq!(take_up(&[], false), (true, 0));
    assert_eq!(take_up(&libraries, true), (false, 3));
    assert_eq!(take_up(&libraries, false), (false, 0));
}

#[test]
fn a_parameter_whose_prefix_nothing_has_is_set_and_named() {
    let mut world = configured(1);
    let known = ["app.tenant", "auto_explain.log_analyze", "cron.timezone", "hnsw.ef_search", "plpgsql.check_asserts"];
    let mut parameters = Parameters::from(known.map(|name| (name.into(), "1".into())));
    parameters.insert("session_preload_libraries".into(), "\"$libdir/auto_explain.so\"".into());
    parameters.extend(["mine.own", "pgaudit.log"].map(|name| (name.into(), "1".into())));
    let databases = json!([{"name": "app", "extensions": ["vector", "pg_cron"]}]);
    edit(&mut world, json!({"parameters": parameters, "databases": databases}));
    configure(&mut world, 0, &parameters, false);
    let named = "True NoEffect: spec.parameters.mine.own, spec.parameters.pgaudit.log: no declared extension";
    assert!(condition(&world, "SpecUnused").starts_with(named), "{}", condition(&world, "SpecUnused"));
    assert_eq!(world.status().applied_parameters, parameters);
}
