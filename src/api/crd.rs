//! Takes the `Database` types and gives the CRD, with the rules by which the API server refuses a manifest.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{Database, words};

const OBJECT_NAME: &str = "self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')";
const OBJECT_NAME_CURE: &str = "must be a Kubernetes name: lower-case letters, digits, - and dots";
const SIZE: &str = "type(self) == int || isQuantity(self)";
const SIZE_CURE: &str = "must be a Kubernetes quantity such as 10Gi or 10G, with no B at the end";
// A new rule may use isCIDR only from Kubernetes 1.31 on.
const NETWORK: &str =
    "self.matches('^([0-9]{1,3}([.][0-9]{1,3}){3}/(3[0-2]|[12]?[0-9])|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*/[0-9]{1,3})$')";
const NETWORK_CURE: &str = "must be a network such as 10.0.0.0/8, or for one address 10.1.2.3/32";
const NOT_OURS: &str = "self.all(key, !key.startsWith('db.example.com/') && key != 'app.kubernetes.io/managed-by')";
const NOT_OURS_CURE: &str = "must not have the operator's own keys: db.example.com/… and app.kubernetes.io/managed-by";

/// Field, CEL rule and message. `*` stands for a list's items.
type Rule = (&'static str, &'static str, &'static str);

const RULES: &[Rule] = &[
    (
        "",
        "self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$') && size(self.metadata.name) <= 45",
        "metadata.name must start with a letter, hold only lower-case letters, digits and -, and have at most 45 characters",
    ),
    ("spec.engine", "self.lowerAscii() == oldSelf.lowerAscii()", "can't be changed; create another Database"),
    (
        "spec",
        "has(self.storageClassName) ? has(oldSelf.storageClassName) && self.storageClassName == oldSelf.storageClassName \
         : !has(oldSelf.storageClassName)",
        "spec.storageClassName can't be changed; create another Database",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'postgresql' || self.version.matches('^1[3-8]([.][0-9]+)?(-[A-Za-z0-9._-]+)?$')",
        "spec.version must be an image tag of PostgreSQL 13 to 18, such as \"17.6\" or \"17-alpine\"",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || self.version.matches(\
         '^(8[.]0([.](2[6-9]|[3-9][0-9]))?|8[.][1-4]([.][0-9]+)?|(9|[2-9][0-9])([.][0-9]+){0,2})(-[A-Za-z0-9._-]+)?$')",
        "spec.version must be an image tag of MySQL 8.0.26 or later, such as \"8.0\", \"8.4\" or \"9.6\"",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || !has(self.users) || self.users.all(u, size(u.name) <= 32)",
        "spec.users[].name may have at most 32 characters on MySQL",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || !has(self.databases) || \
         self.databases.all(d, !has(d.extensions) || size(d.extensions) == 0)",
        "spec.databases[].extensions exist only on PostgreSQL; remove them",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || !has(self.databases) || \
         self.databases.all(d, !has(d.localeProvider) && !has(d.privateSchemas))",
        "spec.databases[].localeProvider and privateSchemas exist only on PostgreSQL; remove them",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || !has(self.users) || \
         self.users.all(u, !has(u.allow) || u.allow.all(a, a.lowerAscii() != 'skiptriggers'))",
        "spec.users[].allow: MySQL can't skip triggers, and anyone may SET foreign_key_checks = 0; remove skipTriggers",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'mysql' || !has(self.users) || \
         self.users.all(u, !has(u.networks) || u.networks.all(n, !n.contains(':') || n == '::/0'))",
        "spec.users[].networks: MySQL can't tell IPv6 networks apart; use IPv4 ones, or ::/0 for all of IPv6",
    ),
    (
        "spec.users.*",
        "!has(self.allow) || self.allow.all(a, a.lowerAscii() != 'createdatabases') || \
         self.privileges.lowerAscii() in ['readwrite', 'admin']",
        "allow: createDatabases needs privileges: readwrite",
    ),
    (
        "spec.users.*",
        "!has(self.rotation) || !has(self.passwordSecretRef)",
        "must not have both rotation and passwordSecretRef, since your own Secret is never written; remove one",
    ),
    (
        "spec",
        "self.engine.lowerAscii() != 'postgresql' || !has(self.users) || \
         self.users.all(u, !has(u.rotation) || (has(self.gateway) && !has(u.networks)))",
        "spec.users[].rotation: PostgreSQL keeps one password, so only a gateway can take two; add spec.gateway, and give that user no networks",
    ),
    ("spec.users.*.networks.*", NETWORK, NETWORK_CURE),
    (
        "spec.databases.*.initSQL",
        "has(self.configMapKeyRef) != has(self.secretKeyRef)",
        "must have exactly one of configMapKeyRef and secretKeyRef",
    ),
    ("spec.databases.*.initSQL.configMapKeyRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.databases.*.initSQL.secretKeyRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.databases.*.privateSchemas.*",
        "self != 'public'",
        "must not be public; move such objects to another schema",
    ),
    ("spec.image", "self.matches('^[^[:space:]]+$')", "must be an image reference, without spaces"),
    ("spec.restore.image", "self.matches('^[^[:space:]]+$')", "must be an image reference, without spaces"),
    (
        "spec",
        "self.engine.lowerAscii() == 'mysql' || !has(self.upgrade) || !has(self.upgrade.holdAt) || \
         self.upgrade.holdAt.lowerAscii() != 'switched'",
        "spec.upgrade.holdAt: only MySQL can hold after the switch; use Rehearsed",
    ),
    ("spec.imagePullSecrets.*.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.storageSize", SIZE, SIZE_CURE),
    ("spec.storageClassName", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.databases.*.name",
        "self.matches('^[A-Za-z_][A-Za-z0-9_-]*$')",
        "must start with a letter or _, and hold only letters, digits, _ and -",
    ),
    (
        "spec.databases.*.name",
        "!self.matches('(?i)^(postgres|template[01]|mysql|sys|(information|performance)_schema|database_operator)$')",
        "is reserved; choose another name",
    ),
    (
        "spec.users.*.name",
        "self.matches('^[A-Za-z_][A-Za-z0-9_.-]*$')",
        "must start with a letter or _, and hold only letters, digits, _, - and dots",
    ),
    (
        "spec.users.*.name",
        "!self.matches('(?i)^(postgres|root|public|none|database_owner|(pg_|dbop_|mysql[.]).*)$')",
        "is reserved; choose another name",
    ),
    ("spec.users.*.secretName", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.users.*.passwordSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.backup.schedule",
        "self.matches('^ *(@[a-z]+|[^ ]+( +[^ ]+){4}) *$')",
        "must have five fields (minute, hour, day, month, weekday) such as \"0 2 * * *\", or be a name such as @daily",
    ),
    (
        "spec.backup",
        "!(has(self.s3) || has(self.gcs) || has(self.azure)) || self.retention <= 366",
        "retention may be at most 366 days with s3, gcs or azure, since every log of those days is kept; copy older backups away",
    ),
    (
        "spec.backup",
        "[has(self.s3), has(self.gcs), has(self.azure)].filter(given, given).size() <= 1",
        "must have at most one of s3, gcs and azure",
    ),
    ("spec.backup.volume.size", SIZE, SIZE_CURE),
    ("spec.backup.volume.storageClassName", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.backup.encryptionSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.storageAutoGrow.limit", SIZE, SIZE_CURE),
    ("spec.tls.secretName", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.tls",
        "!has(self.secretName) || !has(self.dnsNames) || size(self.dnsNames) == 0",
        "must not have both secretName and dnsNames; put the names into your own certificate",
    ),
    (
        "spec.tls.dnsNames.*",
        "self.matches('^([*][.])?([a-z0-9]([-a-z0-9]*[a-z0-9])?[.])*[a-z]([-a-z0-9]*[a-z0-9])?$')",
        "must be a host name in lower case, such as db.example.org or *.example.org",
    ),
    ("spec.pod.serviceAccountName", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.pod.priorityClassName", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.pod.labels", NOT_OURS, NOT_OURS_CURE),
    ("spec.pod.annotations", NOT_OURS, NOT_OURS_CURE),
    ("spec.pod.securityContext.runAsUser", "self > 0", "must not be 0, since neither server runs as root"),
    (
        "",
        "!has(self.spec.restore) || (has(oldSelf.spec.restore) && self.spec.restore == oldSelf.spec.restore) || \
         (has(oldSelf.status.restore) ? oldSelf.status.restore.state != 'Completed' : has(oldSelf.spec.restore))",
        "spec.restore can't be added later, or changed once it is done; restore into a new Database",
    ),
    (
        "spec.restore",
        "[has(self.database), has(self.s3), has(self.gcs), has(self.azure), has(self.claimName)].filter(given, given).size() == 1",
        "must have exactly one of database, s3, gcs, azure and claimName",
    ),
    (
        "spec.restore",
        "has(self.source) != has(self.database)",
        "must have source with a bucket or claimName, and not with database",
    ),
    ("spec.restore", "!has(self.backup) || !has(self.time)", "must not have both backup and time; remove one"),
    ("spec", "!has(self.__import__) || !has(self.restore)", "spec must not have both import and restore; remove one"),
    (
        "spec",
        "!has(self.__import__) || has(oldSelf.__import__)",
        "spec.import can't be added later; import into a new Database",
    ),
    (
        "",
        "has(self.spec.__import__) || !has(oldSelf.spec.__import__) || \
         (has(oldSelf.status.__import__) ? oldSelf.status.__import__.step in ['Opened', 'Completed'] : has(oldSelf.status.replication))",
        "spec.import can be removed only once it is done; to give it up, delete the Database",
    ),
    ("spec.import.secretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.import",
        "self.mode.lowerAscii() != 'offline' || !has(self.cutover) || !self.cutover",
        "an Offline import opens by itself, and never closes its source; remove cutover",
    ),
    (
        "spec.changeStreams.*.name",
        "self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        "must start with a letter, and hold only lower-case letters, digits and -",
    ),
    ("spec.changeStreams.*.database", "self == oldSelf", "can't be changed; add another stream"),
    (
        "spec.standby",
        "[has(self.s3), has(self.gcs), has(self.azure)].filter(given, given).size() == 1",
        "must have exactly one of s3, gcs and azure",
    ),
    (
        "spec",
        "!has(self.standby) || (!has(self.restore) && !has(self.__import__))",
        "spec.standby takes its data from its source; remove restore and import",
    ),
    (
        "spec",
        "!has(self.standby) || !has(self.changeStreams) || size(self.changeStreams) == 0",
        "spec.standby: no change stream follows a swap; let their consumers catch up, and remove changeStreams",
    ),
    ("spec.standby.source.namespace", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.standby.source.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.standby.source.archiveID", "self.matches('^[0-9a-z]+$')", "must be the source's status.archiveID"),
    ("spec.standby.encryptionSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.restore.database", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.restore.claimName", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.restore.source.namespace", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.restore.source.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("spec.restore.source.archiveID", "self.matches('^[0-9a-z]+$')", "must be the source's status.archiveID"),
    ("spec.restore.encryptionSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    (
        "spec.restore.backup",
        "self.matches('^[-0-9a-z]+$')",
        "must be latest, or a name from the source's status.backups",
    ),
];

const BUCKET_NAME: Rule = (
    "bucket",
    "self.matches('^[A-Za-z0-9][-A-Za-z0-9._]*$')",
    "must be a bucket's name alone, without s3://, gs:// or a path; the path goes into prefix",
);
const S3_RULES: &[Rule] =
    &[BUCKET_NAME, ("region", "self.matches('^[-A-Za-z0-9_]+$')", "must be a region's name, such as eu-west-1")];
const GCS_RULES: &[Rule] = &[BUCKET_NAME];
const AZURE_RULES: &[Rule] = &[
    ("account", "self.matches('^[a-z0-9]+$')", "must be a storage account's name alone: lower-case letters and digits"),
    ("container", "self.matches('^[-a-z0-9]+$')", "must be a container's name alone; a path goes into prefix"),
];

/// Within each of `s3`, `gcs` and `azure`.
const STORE_RULES: &[Rule] = &[
    (
        "prefix",
        "self.matches('^[-A-Za-z0-9._/=]*$') && !self.matches('(^|/)[.][.]?(/|$)')",
        "must be a path of letters, digits, -, _, = and dots, such as backups/production",
    ),
    (
        "endpoint",
        "self.matches('^https?://[-A-Za-z0-9._:\\\\[\\\\]]+(/[-A-Za-z0-9._/]*)?$') && isURL(self)",
        "must be a URL that starts with https:// or http://, without a user or a query",
    ),
    ("credentialsSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
    ("caSecretRef.name", OBJECT_NAME, OBJECT_NAME_CURE),
];

const METADATA_RULES: &[Rule] = &[("labels", NOT_OURS, NOT_OURS_CURE), ("annotations", NOT_OURS, NOT_OURS_CURE)];

/// Within each of `services`.
const SERVICE_RULES: &[Rule] = &[
    (
        "",
        "!has(self.loadBalancerSourceRanges) || size(self.loadBalancerSourceRanges) == 0 || \
         self.type.lowerAscii() == 'loadbalancer'",
        "loadBalancerSourceRanges needs type: LoadBalancer",
    ),
    ("loadBalancerSourceRanges.*", NETWORK, NETWORK_CURE),
    ("annotations", NOT_OURS, NOT_OURS_CURE),
];

/// Lists that merge by one key of their items, which also makes that key unique.
const MAP_LISTS: &[(&str, &str)] = &[
    ("spec.databases", "name"),
    ("spec.users", "name"),
    ("spec.changeStreams", "name"),
    ("status.changeStreams", "name"),
    ("spec.imagePullSecrets", "name"),
    ("status.backups", "name"),
    ("status.members", "name"),
    ("status.users", "name"),
    ("status.conditions", "type"),
];

fn field<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').filter(|name| !name.is_empty()).fold(root, |schema, name| match name {
        "*" => &mut schema["items"],
        _ => &mut schema["properties"][name],
    })
}

/// The CustomResourceDefinition.
pub fn definition() -> Value {
    let mut crd = with_exact_words();
    words::admit_any_case(field(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "spec"));
    crd
}

/// The same, with an `enum` for each field that takes one of a few words.
pub(super) fn with_exact_words() -> Value {
    let mut crd = json!(Database::crd());
    // Deleting the CRD would delete every Database.
    crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let groups = [
        ("", RULES),
        ("spec.backup.s3", S3_RULES),
        ("spec.backup.gcs", GCS_RULES),
        ("spec.backup.azure", AZURE_RULES),
        ("spec.restore.s3", S3_RULES),
        ("spec.restore.gcs", GCS_RULES),
        ("spec.restore.azure", AZURE_RULES),
        ("spec.standby.s3", S3_RULES),
        ("spec.standby.gcs", GCS_RULES),
        ("spec.standby.azure", AZURE_RULES),
        ("spec.claimMetadata", METADATA_RULES),
        ("spec.secretMetadata", METADATA_RULES),
        ("spec.users.*.secretMetadata", METADATA_RULES),
        ("spec.services.primary", SERVICE_RULES),
        ("spec.services.replicas", SERVICE_RULES),
        ("spec.services.gateway", SERVICE_RULES),
        ("spec.services.gatewayRead", SERVICE_RULES),
    ];
    let stores = ["backup", "restore", "standby"]
        .map(|parent| ["s3", "gcs", "azure"].map(|kind| format!("spec.{parent}.{kind}")));
    let stores = stores.iter().flatten().map(|path| (path.as_str(), STORE_RULES));
    let all = groups.into_iter().chain(stores).flat_map(|(parent, rules)| rules.iter().map(move |rule| (parent, rule)));
    for (parent, (path, rule, message)) in all {
        let rules = &mut field(field(root, parent), path)["x-kubernetes-validations"];
        let mut all = rules.as_array().cloned().unwrap_or_default();
        all.push(json!({"rule": rule, "message": message}));
        *rules = all.into();
    }
    for (path, key) in MAP_LISTS {
        let list = field(root, path);
        list["x-kubernetes-list-type"] = json!("map");
        list["x-kubernetes-list-map-keys"] = json!([key]);
    }
    // The pattern above can say what is expected, and only this is exact.
    field(root, "spec.users.*.networks.*")["format"] = json!("cidr");
    // Without it, kstatus takes a Database that the operator has not seen yet for a finished one.
    field(root, "status")["default"] = json!({"observedGeneration": -1});
    crd
}

/// The contents of `crds/databases.yaml`.
pub fn yaml() -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string(&definition())
}
