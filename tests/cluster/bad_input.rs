//! A wrong manifest is refused at apply where a rule can tell, and otherwise by `Stalled` and an event.

use database_operator::api::{Engine, Phase};
use serde_json::{Value, json};

use crate::common::kube::{Db, image, manifest, try_kubectl};
use crate::common::refused;

crate::together_on_both_engines!(what_keeps_a_database_from_running_shows_and_mending_it_heals);

#[tokio::test]
async fn the_api_server_refuses_what_a_rule_can_tell() {
    let _shared = crate::OPERATOR_USE.read().await;
    let db = Db::prepare(Engine::Postgresql, "rules").await;
    let try_apply = async |object: &Value| {
        try_kubectl(&["-n", &db.namespace, "apply", "--dry-run=server", "-f", "-"], &object.to_string()).await
    };
    let spec = |spec: Value| manifest(Engine::Postgresql, "db", spec);
    let mysql = |spec: Value| manifest(Engine::Mysql, "db", spec);
    let s3 = |s3: Value| spec(json!({"backup": {"schedule": "@daily", "s3": s3}}));
    let restore = |restore: Value| spec(json!({"restore": restore}));
    let named = |name: &str| manifest(Engine::Postgresql, name, json!({}));
    let named_entries = |count| (0..count).map(|n| json!({"name": format!("a{n}")})).collect::<Value>();
    for (object, message) in [
        (named("3a"), "metadata.name must start with a letter"),
        (named("my.db"), "metadata.name must start with a letter"),
        (named(&"a".repeat(46)), "at most 45 characters"),
        (
            spec(json!({"engine": "postgres"})),
            "spec.engine: Invalid value: \"string\": must be one of postgresql, mysql",
        ),
        (spec(json!({"version": 13.10})), "spec.version in body must be of type string"),
        (spec(json!({"version": "12.9"})), "spec.version must be an image tag of PostgreSQL 13 to 18"),
        (spec(json!({"version": "latest"})), "spec.version must be an image tag of PostgreSQL 13 to 18"),
        (mysql(json!({"version": "8.0.25"})), "spec.version must be an image tag of MySQL 8.0.26 or later"),
        (spec(json!({"storageSize": "10GB"})), "must be a Kubernetes quantity such as 10Gi"),
        (spec(json!({"storageSize": null})), "spec.storageSize: Required value"),
        (spec(json!({"users": [{"name": "a", "rotation": {"every": "1d"}}]})), "add spec.gateway"),
        (
            mysql(
                json!({"users": [{"name": "a", "rotation": {"every": "1d"}, "passwordSecretRef": {"name": "a", "key": "a"}}]}),
            ),
            "must not have both rotation and passwordSecretRef",
        ),
        (
            spec(json!({"gateway": {"drainSeconds": 60}})),
            "spec.gateway.drainSeconds in body should be less than or equal to 15",
        ),
        (spec(json!({"replicas": 17})), "spec.replicas in body should be less than or equal to 16"),
        (spec(json!({"replicas": 0})), "spec.replicas in body should be greater than or equal to 1"),
        (spec(json!({"replica": 3})), "unknown field \"spec.replica\""),
        (spec(json!({"users": [{"name": "a"}, {"name": "a"}]})), "spec.users[1]: Duplicate value"),
        (spec(json!({"users": [{"name": "postgres"}]})), "is reserved; choose another name"),
        (spec(json!({"users": [{"name": "a'; --"}]})), "must start with a letter or _"),
        (
            spec(json!({"users": [{"name": "a", "privileges": "all"}]})),
            "must be one of readonly, runtime, readwrite, admin",
        ),
        (mysql(json!({"users": [{"name": "a".repeat(33)}]})), "at most 32 characters on MySQL"),
        (mysql(json!({"databases": [{"name": "a", "extensions": ["x"]}]})), "extensions exist only on PostgreSQL"),
        (mysql(json!({"databases": [{"name": "mysql"}]})), "is reserved; choose another name"),
        (spec(json!({"users": [{"name": "a", "networks": ["10.0.0.1"]}]})), "spec.users[0].networks[0]"),
        (spec(json!({"users": [{"name": "a", "networks": ["10.0.0.300/8"]}]})), "must be of type cidr"),
        (spec(json!({"users": [{"name": "a", "networks": []}]})), "should have at least 1 items"),
        (mysql(json!({"users": [{"name": "a", "networks": ["fd00::/8"]}]})), "can't tell IPv6 networks apart"),
        (spec(json!({"users": [{"name": "a", "allow": ["createDatabases"]}]})), "needs privileges: readwrite"),
        (mysql(json!({"users": [{"name": "a", "allow": ["skipTriggers"]}]})), "remove skipTriggers"),
        (mysql(json!({"databases": [{"name": "a", "localeProvider": "icu"}]})), "exist only on PostgreSQL"),
        (spec(json!({"databases": [{"name": "a", "privateSchemas": ["public"]}]})), "must not be public"),
        (spec(json!({"databases": [{"name": "a", "initSQL": {}}]})), "exactly one of configMapKeyRef and secretKeyRef"),
        (spec(json!({"secretMetadata": {"labels": {"db.example.com/database": "x"}}})), "the operator's own keys"),
        (
            spec(json!({"backup": {"schedule": "@daily", "s3": {"bucket": "b"}, "gcs": {"bucket": "b"}}})),
            "at most one of s3, gcs and azure",
        ),
        (spec(json!({"backup": {"schedule": "@daily", "gcs": {"bucket": "gs://b"}}})), "the path goes into prefix"),
        (
            spec(json!({"backup": {"schedule": "@daily", "azure": {"account": "a.blob", "container": "c"}}})),
            "a storage account's name alone",
        ),
        (spec(json!({"backup": {"schedule": "0 0 2 * * *"}})), "must have five fields"),
        (
            spec(json!({"backup": {"schedule": "@daily", "retention": 0}})),
            "spec.backup.retention in body should be greater",
        ),
        (spec(json!({"tls": {"dnsNames": ["https://db"]}})), "must be a host name in lower case"),
        (spec(json!({"tls": {"dnsNames": ["db"], "secretName": "a"}})), "must not have both secretName and dnsNames"),
        (
            spec(json!({"services": {"primary": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}})),
            "needs type: LoadBalancer",
        ),
        (
            spec(json!({"services": {"replicas": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.1"]}}})),
            "must be a network",
        ),
        (spec(json!({"pod": {"labels": {"db.example.com/role": "primary"}}})), "the operator's own keys"),
        (spec(json!({"pod": {"securityContext": {"runAsUser": 0}}})), "neither server runs as root"),
        (spec(json!({"storageAutoGrow": {}})), "spec.storageAutoGrow.limit: Required value"),
        (s3(json!({"bucket": "s3://b/path"})), "the path goes into prefix"),
        (s3(json!({"bucket": "b", "prefix": "a/../b"})), "must be a path of letters"),
        (s3(json!({"bucket": "b", "endpoint": "store:9000"})), "must be a URL that starts with https://"),
        (s3(json!({"bucket": "b", "endpoint": "https://user:password@store"})), "without a user or a query"),
        (
            spec(json!({"backup": {"schedule": "@daily", "retention": 367, "s3": {"bucket": "b"}}})),
            "at most 366 days with s3",
        ),
        (spec(json!({"users": named_entries(501)})), "must have at most 500 items"),
        (spec(json!({"databases": named_entries(201)})), "must have at most 200 items"),
        (
            spec(json!({"parameters": (0..201).map(|n| (format!("a.b{n}"), n)).collect::<Value>()})),
            "must have at most 200 items",
        ),
        (spec(json!({"image": "a".repeat(513)})), "spec.image: Too long"),
        (restore(json!({})), "exactly one of database, s3, gcs, azure and claimName"),
        (restore(json!({"database": "a", "claimName": "b"})), "exactly one of database, s3, gcs, azure and claimName"),
        (restore(json!({"claimName": "b"})), "must have source with a bucket or claimName"),
        (restore(json!({"claimName": "b", "source": {"name": "a", "archiveID": "../x"}})), "status.archiveID"),
        (restore(json!({"database": "a", "backup": "latest", "time": "x"})), "must not have both backup and time"),
    ] {
        refused(try_apply(&object).await, &[message]).unwrap();
    }
    for object in [
        named(&"a".repeat(45)),
        spec(json!({"version": "17-alpine", "storageSize": 2147483648u64})),
        mysql(json!({"version": "9"})),
        s3(json!({"bucket": "b", "endpoint": "http://[::1]:9000/", "prefix": "/a.b/c/"})),
    ] {
        try_apply(&object).await.unwrap();
    }

    // Its size is refused, so nothing runs for it.
    db.apply(json!({"storageSize": "10"})).await;
    db.await_stalled("InvalidSpec", "spec.storageSize: \"10\" is not a size of at least").await;
    refused(try_apply(&restore(json!({"database": "a"}))).await, &["spec.restore can't be added later"]).unwrap();
    refused(try_apply(&mysql(json!({}))).await, &["can't be changed; create another Database"]).unwrap();
    refused(try_apply(&spec(json!({"storageClassName": "x"}))).await, &["spec.storageClassName can't be changed"])
        .unwrap();
}

async fn what_keeps_a_database_from_running_shows_and_mending_it_heals(engine: Engine) {
    let good = Db::prepare(engine, "stalled").await;
    let [no_image, too_big, no_class, taken] =
        ["no-image", "too-big", "no-class", "taken"].map(|name| good.neighbour(name));
    good.kubectl("create service clusterip taken-primary --tcp 80").await;
    let theirs = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    good.apply_object(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-taken-0"}, "spec": theirs})).await;
    let versions = "get svc/taken-primary pvc/data-taken-0 -o jsonpath={.items[*].spec}";
    let untouched = good.kubectl(versions).await;
    // The pod's own node is the registry, so no other host is asked for the image.
    no_image.apply(json!({"image": "127.0.0.1:1/missing:1"})).await;
    too_big.apply(json!({"resources": {"requests": {"cpu": 10000}}})).await;
    no_class.apply(json!({"storageClassName": "missing"})).await;
    taken.apply(json!({})).await;
    good.apply(json!({"backup": {"schedule": "0 2 * * MON-FRI"}})).await;

    no_image
        .await_stalled("ImageUnavailable", "can't pull the image 127.0.0.1:1/missing:1; check spec.version, spec.image")
        .await;
    assert_eq!(no_image.status().await.phase, Phase::Failed);
    too_big.await_stalled("Unschedulable", "lower spec.resources.requests").await;
    no_class.await_stalled("ClaimUnbound", "gets no volume from the storage class missing").await;
    taken.await_stalled("NameTaken", "the PersistentVolumeClaim data-taken-0 exists and isn't this Database's").await;
    assert_eq!((good.kubectl(versions).await, taken.members().await.len()), (untouched, 0));
    good.await_ready().await;

    no_image.patch(json!({"image": image(engine)})).await;
    too_big.patch(json!({"resources": null})).await;

    let earlier_major = if engine == Engine::Mysql { "8.0" } else { "16" };
    let pod = good.members().await.remove(0).metadata.uid;
    for (wrong, message) in [
        (json!({"backup": {"schedule": "61 2 * * *"}}), "spec.backup.schedule: the minute field has \"61\""),
        (
            json!({"backup": {"schedule": "@daily", "timeZone": "Europe/Berln"}}),
            "spec.backup.timeZone: \"Europe/Berln\" is not a time zone",
        ),
        (json!({"version": earlier_major}), "spec.version: the data is of major version"),
        (
            json!({"resources": {"limits": {"memory": "1GB"}}}),
            "spec.resources.limits.memory: \"1GB\" is not a quantity",
        ),
        (json!({"storageSize": "1Gi"}), "spec.storageSize: the claim data-db-0 can't shrink; set it to 2Gi or more"),
        (
            json!({"users": [{"name": "a", "databases": ["typo"]}]}),
            "spec.users[a].databases: \"typo\" is not in spec.databases",
        ),
    ] {
        good.patch(wrong).await;
        good.await_stalled("InvalidSpec", message).await;
    }
    assert!(good.status().await.is("Available"));
    assert_eq!(good.kubectl("get cronjob db-backup -o jsonpath={.spec.schedule}").await, "0 2 * * MON-FRI");
    good.patch(manifest(engine, "db", json!({"backup": null, "resources": null, "users": null}))["spec"].clone()).await;
    for db in [&good, &no_image, &too_big] {
        db.await_ready().await;
    }
    assert_eq!(good.members().await.remove(0).metadata.uid, pod, "a refused change must restart nothing");
}
