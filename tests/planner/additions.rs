//! What a manifest adds to pods, claims and Secrets, and what it settles at creation.

use std::sync::Arc;

use database_operator::api::LOWER_CASE_NAMES;
use database_operator::backup::access::{ARCHIVE_FILE, Destination};
use database_operator::plan::{self, Step, secret_text};
use database_operator::protocol::{Capability, Parameters, networks_digest};
use serde_json::{Value, json};

use crate::changes::{condition, configure, configured, edit, judge, orders};
use crate::world::{World, put};

fn sidecar(more: Value) -> Value {
    let mut container = json!({"name": "side", "image": "side:1"});
    crate::objects::merge(&mut container, &more);
    json!({"sidecars": [container]})
}

#[test]
fn an_addition_that_could_break_the_promise_is_refused_and_changes_nothing() {
    let mount = |path: &str| json!({"volumes": [{"name": "v", "emptyDir": {}}], "volumeMounts": [{"name": "v", "mountPath": path}]});
    for (pod, message) in [
        (json!({"env": [{"name": "PGOPTIONS"}]}), "env[0].name: PGOPTIONS is reserved"),
        (json!({"env": [{"name": "TZ"}, {"name": "LD_PRELOAD"}]}), "env[1].name: LD_PRELOAD is reserved"),
        (json!({"env": [{"name": "N", "value": 1}]}), "env[0]: write it as in a Pod, with text in quotes"),
        (json!({"env": [{"value": "1"}]}), "env[0].name: is missing"),
        (
            mount("/var/lib/database/data/pg_wal"),
            "volumeMounts[0].mountPath: overlaps the operator's /var/lib/database",
        ),
        (mount("/var//lib/"), "volumeMounts[0].mountPath: overlaps"),
        (mount("/mnt/../run"), "volumeMounts[0].mountPath: must begin with /"),
        (
            json!({"volumeMounts": [{"name": "tls", "mountPath": "/mnt"}]}),
            "volumeMounts[0].name: tls is not in spec.pod.volumes",
        ),
        (json!({"volumes": [{"name": "data", "emptyDir": {}}]}), "volumes[0].name: data is one of the operator's"),
        (
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data-db-1"}}]}),
            "volumes[0].persistentVolumeClaim",
        ),
        (
            json!({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "db-ca"}}]}}]}),
            "volumes[0]: the Secret db-ca",
        ),
        (sidecar(json!({"name": "database"})), "sidecars[0].name: database is one of the operator's"),
        (sidecar(json!({"ports": [{"containerPort": 5432}]})), "sidecars[0].ports: the member listens on 5432"),
        (
            sidecar(json!({"ports": [{"containerport": 80}]})),
            "sidecars[0].ports[0].containerport: a Pod has no such field",
        ),
        (sidecar(json!({"readinessProbe": {}})), "sidecars[0].readinessProbe"),
        (
            sidecar(json!({"volumeMounts": [{"name": "data", "mountPath": "/d"}]})),
            "sidecars[0].volumeMounts: can't mount data",
        ),
        (
            sidecar(json!({"volumeMounts": [{"name": "run", "mountPath": "/d", "readOnly": true}]})),
            "sidecars[0].volumeMounts",
        ),
    ] {
        let mut world = World::healthy(1);
        edit(&mut world, json!({"pod": pod}));
        let stalled = condition(&world, "Stalled");
        assert!(stalled.starts_with(&format!("True InvalidSpec: spec.pod.{message}")), "{stalled}");
        assert_eq!(world.steps(), [""; 0]);
    }
}

#[test]
fn sidecars_go_to_members_and_the_other_additions_to_jobs_too() {
    let mut world = World::healthy(1);
    let mut pod = sidecar(
        json!({"resources": {"limits": {"cpu": 1}}, "volumeMounts": [{"name": "data", "mountPath": "/d", "readOnly": true}]}),
    );
    let more = json!({
        "env": [{"name": "HTTPS_PROXY", "value": "proxy"}],
        "volumes": [{"name": "words", "emptyDir": {}}],
        "volumeMounts": [{"name": "words", "mountPath": "/tmp/words"}],
        "initContainers": [{"name": "fill", "image": "fill:1"}],
    });
    crate::objects::merge(&mut pod, &more);
    edit(&mut world, json!({"pod": pod}));
    world.settle();
    let children = &world.0.children;
    let member = json!(*children.stateful_sets["db"])["spec"]["template"]["spec"].clone();
    let job = json!(*children.cron_jobs["db-backup"])["spec"]["jobTemplate"]["spec"]["template"]["spec"].clone();
    let last = |list: &Value| list.as_array().unwrap().last().unwrap()["name"].clone();
    for (pod, last_container) in [(&member, "side"), (&job, "backup")] {
        let main = &pod["containers"][0];
        let lists = [&main["env"], &main["volumeMounts"], &pod["volumes"], &pod["initContainers"], &pod["containers"]];
        assert_eq!(lists.map(last), ["HTTPS_PROXY", "words", "words", "fill", last_container]);
    }
    assert_eq!(member["containers"][1]["securityContext"]["allowPrivilegeEscalation"], false);
    assert!(plan::plan(&world.0).facts.cluster.members[&0].outdated);
}

#[test]
fn a_broken_sidecar_holds_up_its_own_rollout_and_not_its_cure() {
    let mut world = World::healthy(3);
    edit(&mut world, json!({"pod": sidecar(json!({}))}));
    world.settle();
    world.start_pod(2);
    let waiting = json!({"name": "side", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    put(&mut world.0.children.pods, "db-2", json!({"status": {"conditions": [], "containerStatuses": [waiting]}}));
    assert_eq!(world.steps(), [""; 0]);
    edit(&mut world, json!({"pod": null}));
    world.settle();
    assert_eq!(world.steps(), ["delete Pod db-2"]);
}

#[test]
fn labels_and_annotations_come_and_go_and_reach_no_key() {
    let mut world = World::healthy(1);
    let added = |key: &str| json!({"labels": {key: "l"}, "annotations": {key: "a"}});
    let bearers = |world: &World, key: &str| -> Vec<String> {
        let children = &world.0.children;
        let all = children
            .claims
            .values()
            .map(|claim| &claim.metadata)
            .chain(children.secrets.values().map(|secret| &secret.metadata));
        all.filter(|metadata| json!(metadata).to_string().contains(key))
            .map(|metadata| metadata.name.clone().unwrap())
            .collect()
    };
    let users = json!([{"name": "app", "secretMetadata": added("reflect")}]);
    edit(&mut world, json!({"claimMetadata": added("team"), "secretMetadata": added("team"), "users": users}));
    world.settle();
    assert_eq!(bearers(&world, "team"), ["data-db-0", "db-backup", "db-credentials", "db-user-app"]);
    assert_eq!((bearers(&world, "reflect"), world.steps()), (vec!["db-user-app".into()], vec![]));
    edit(&mut world, json!({"claimMetadata": null, "secretMetadata": null}));
    world.settle();
    assert_eq!((bearers(&world, "team").len(), bearers(&world, "reflect").len(), world.steps().len()), (0, 1, 0));
}

#[test]
fn the_data_is_made_with_lower_case_names_whatever_else_is_wrong() {
    let mut world = World::new(1);
    edit(
        &mut world,
        json!({"engine": "mysql", "version": "8.4", "parameters": {"Lower-Case-Table-Names": 1, "sync_binlog": 0}}),
    );
    assert_eq!(plan::plan(&world.0).facts.cluster.settings.parameters[LOWER_CASE_NAMES], "1");
    edit(&mut world, json!({"parameters": {"Lower-Case-Table-Names": 2, "sync_binlog": null}}));
    assert!(plan::plan(&world.0).facts.parameters.is_open, "nothing is made until the value is corrected");
}

#[test]
fn a_later_change_of_lower_case_names_is_refused() {
    let mut world = configured(1);
    let asked: Parameters = [(LOWER_CASE_NAMES.into(), "1".into())].into();
    edit(&mut world, json!({"engine": "mysql", "parameters": {LOWER_CASE_NAMES: 1}}));
    judge(&mut world, 0, &asked, None);
    for is_running in [true, false] {
        world.state(0).configuration.take_if(|_| !is_running);
        assert!(condition(&world, "Stalled").contains("lower_case_table_names: the data was made with 0"));
        assert_eq!(orders(&world).assignment.unwrap().settings.parameters, Parameters::new());
    }
    // As after the adoption of a volume.
    configure(&mut world, 0, &asked, false);
    world.state(0).configuration.as_mut().unwrap().creation_parameters = asked.clone();
    edit(&mut world, json!({"parameters": null}));
    assert!(condition(&world, "Stalled").contains("the data was made with 1"));
    assert_eq!(orders(&world).assignment.unwrap().settings.parameters, asked);
}

#[test]
fn mysql_takes_the_servers_own_name_for_the_time_zone() {
    let mut world = World::new(1);
    edit(&mut world, json!({"engine": "mysql", "parameters": {"time_zone": "Europe/Paris", LOWER_CASE_NAMES: 0}}));
    assert_eq!(json!(world.0.desired.parameters.get()), json!({"default_time_zone": "Europe/Paris"}));
}

#[test]
fn networks_count_as_applied_only_once_every_member_enforces_them() {
    let mut world = configured(3);
    edit(&mut world, json!({"users": [{"name": "app", "networks": ["10.1.2.3/8"]}]}));
    world.settle();
    let networks = orders(&world).assignment.unwrap().settings.networks;
    assert_eq!(json!(networks), json!({"app": ["10.0.0.0/8"]}));
    assert!(!world.status().is("Ready"));
    (0..3)
        .for_each(|ordinal| world.state(ordinal).configuration.as_mut().unwrap().networks = networks_digest(&networks));
    assert!(world.status().is("Ready"));
    world.state(1).capabilities.remove(&Capability::Networks);
    assert!(plan::plan(&world.0).facts.cluster.members[&1].outdated);
}

#[test]
fn extensions_are_updated_only_once_every_member_has_the_image() {
    let mut world = World::healthy(3);
    let is_held = |world: &World| {
        let sync = plan::plan(&world.0).steps.into_iter().find(|step| matches!(step, Step::SyncAccounts { .. }));
        let Some(Step::SyncAccounts { accounts, .. }) = sync else { panic!("a sync is due") };
        accounts.images_differ
    };
    edit(&mut world, json!({"version": "17.7", "databases": [{"name": "app", "extensions": ["vector"]}]}));
    assert!(is_held(&world));
    world.settle();
    (0..3).for_each(|ordinal| world.start_pod(ordinal));
    assert!(!is_held(&world));
}

#[test]
fn each_cloud_gets_its_keys_from_the_secret() {
    let key_file = "\u{feff}{\"private_key\": \"k\", \"private_key_id\": \"1\", \"client_email\": \"e\"}\r\n";
    let azure = json!({"azure": {"account": "a", "container": "c", "credentialsSecretRef": {"name": "own"}}});
    let gcs =
        json!({"gcs": {"bucket": "b", "prefix": "/p/", "credentialsSecretRef": {"name": "own", "key": "key.json"}}});
    for (store, key, value, outcome) in [
        (&gcs, "key.json", key_file, Ok("gs://b/p/ns/db/archive")),
        (&gcs, "key.json", "{}", Err("spec.backup.gcs.credentialsSecretRef: put a service account's JSON key file")),
        (&azure, "AZURE_STORAGE_KEY", "a2V5\n", Ok("https://a.blob.core.windows.net/c/ns/db/archive")),
        (&azure, "AZURE_STORAGE_SAS_TOKEN", "?sig=1", Ok("https://a.blob.core.windows.net/c/ns/db/archive")),
        (&azure, "key", "a2V5", Err("under the key AZURE_STORAGE_KEY of the Secret own")),
    ] {
        let mut world = World::healthy(1);
        let data = [(key.to_string(), k8s_openapi::ByteString(value.into()))].into();
        let secret = k8s_openapi::api::core::v1::Secret { data: Some(data), ..Default::default() };
        world.0.referenced.insert("own".into(), Ok(Some(Arc::new(secret))));
        edit(&mut world, json!({"backup": store}));
        world.settle();
        match outcome {
            Ok(location) => {
                let file = secret_text(&world.0.children.secrets["db-store"], ARCHIVE_FILE).unwrap();
                let destination: Destination = serde_json::from_str(file).unwrap();
                assert_eq!(
                    (destination.location().as_str(), destination.place.bucket().unwrap().has_credentials()),
                    (location, true)
                );
            }
            Err(message) => assert!(condition(&world, "Stalled").contains(message), "{}", condition(&world, "Stalled")),
        }
    }
}
