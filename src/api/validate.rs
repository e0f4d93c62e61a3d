//! Takes a Database that the API server accepted, and gives what it asks for, with defaults filled in.
//!
//! It finds what the CRD's rules can't. A part that is refused stays as it is in force, and the rest of the spec
//! still applies.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use super::names::{
    ACCEPT_COLLATION_ANNOTATION, DEFAULT_DATABASE, DEFAULT_USER, GATEWAY_RESTARTED_AT_ANNOTATION,
    MAINTAIN_AT_ANNOTATION, Names, RESTARTED_AT_ANNOTATION, RETRY_UPGRADE_ANNOTATION, STOCK_IMAGES,
};
use super::quantity::Amount;
use super::users::parse_network;
use super::{
    AutoGrow, Backup, ChangeStream, Database, Durability, Engine, Field, Gateway, LogicalDatabase, Maintenance,
    Metadata, PodAdditions, PodOptions, Privileges, Problem, Reason, Resources, Restore, RotationTimes, Schedule,
    Services, Tls, UpgradeOptions, User, Windows, parameters, quantity, refuse_parameter, scale, size_in_bytes, timing,
};
use crate::protocol::{Networks, Parameters, Stream};

/// Below this neither engine can initialise and keep its logs.
const SMALLEST_VOLUME: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Desired {
    pub names: Names,
    pub uid: String,
    pub engine: Engine,
    pub replicas: u8,
    pub most_voters: u8,
    pub durability: Durability,
    pub failover_timeout: Duration,
    pub max_lag_seconds: Option<u32>,
    pub paused: bool,
    pub hibernate: bool,
    pub accepts_collation_change: bool,
    /// The tag. Whether the data can take it is not yet known.
    pub version: String,
    pub image: String,
    /// Where the engine's stock images are. `None` if the spec names an image.
    pub stock_repository: Option<String>,
    pub upgrade: UpgradeOptions,
    /// The value of `RETRY_UPGRADE_ANNOTATION`.
    pub upgrade_retry: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub pod: PodOptions,
    pub pod_additions: Field<PodAdditions>,
    pub claim_metadata: Metadata,
    pub secret_metadata: Metadata,
    pub restarted_at: Field<String>,
    pub resources: Field<ResourceRequirements>,
    /// The server has yet to check them.
    pub parameters: Field<Parameters>,
    /// Those of them that the data is made with. `None` if one of these is refused.
    pub creation_parameters: Option<Parameters>,
    pub tls: Tls,
    pub services: Services,
    /// In bytes.
    pub storage_size: Field<u64>,
    pub storage_class: Option<String>,
    pub auto_grow: Field<DesiredGrowth>,
    /// `app` among them.
    pub databases: Vec<LogicalDatabase>,
    /// The account that always exists comes first.
    pub accounts: Vec<Account>,
    /// Users whose entry was refused. They and their Secrets stay as they are.
    pub refused_users: Vec<String>,
    /// It also has the refused users, so that a mistake in an entry opens no network.
    pub networks: Networks,
    pub backup: Field<DesiredBackup>,
    pub restore: Option<Restore>,
    pub streams: Vec<Stream>,
    pub gateway: Option<Gateway>,
    pub gateway_resources: Field<ResourceRequirements>,
    /// The value of `GATEWAY_RESTARTED_AT_ANNOTATION`.
    pub gateway_restart: Option<String>,
    pub maintenance: Field<Windows>,
    pub maintain_at: Field<DateTime<Utc>>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub user: User,
    pub secret_name: String,
    pub rotation: Option<RotationTimes>,
}

#[derive(Clone, Debug)]
pub struct DesiredBackup {
    pub spec: Backup,
    pub schedule: Schedule,
    /// In bytes, if the spec names one.
    pub size: Option<u64>,
    pub resources: ResourceRequirements,
}

#[derive(Clone, Copy, Debug)]
pub struct DesiredGrowth {
    pub threshold_percent: u8,
    /// In bytes.
    pub limit: u64,
}

/// `repository` is where the engine's stock images are.
pub fn validate(database: &Database, repository: &str) -> Desired {
    let (spec, names) = (&database.spec, Names::of(&database.metadata));
    let mut problems = Vec::new();
    // CRI-O refuses a name without its registry, and `helm upgrade --reuse-values` keeps these two from an old chart.
    let registry = if ["postgres", "mysql"].contains(&repository) { STOCK_IMAGES } else { "" };
    let repository = format!("{registry}{repository}");
    let memory = spec.engine.profile().memory_request;
    let for_gateway =
        spec.gateway.as_ref().map(|given| resources("gateway.resources", given.resources.as_ref(), "32Mi"));
    let gateway_resources = Field::checked(for_gateway, &mut problems);
    let maintenance = Field::checked(spec.maintenance.as_ref().map(Maintenance::windows), &mut problems);
    let maintain_at = Field::checked(annotated_time(database, MAINTAIN_AT_ANNOTATION), &mut problems);
    let (resources, parameters) = server_settings(database, &mut problems);
    let storage_size = Field::checked(Some(size("storageSize", &spec.storage_size, SMALLEST_VOLUME)), &mut problems);
    let auto_grow = spec.storage_auto_grow.as_ref().map(|given| growth(given, storage_size.get().copied()));
    let auto_grow = Field::checked(auto_grow, &mut problems);
    // Another spelling of the same moment restarts nothing.
    let restarted_at = annotated_time(database, RESTARTED_AT_ANNOTATION).map(|time| Ok(time?.to_rfc3339()));
    let restarted_at = Field::checked(restarted_at, &mut problems);
    let backup = Field::checked(spec.backup.as_ref().map(|given| backup(given, memory)), &mut problems);
    let pod = spec.pod.clone().unwrap_or_default();
    let pod_additions = Field::checked(Some(PodAdditions::check(&pod, spec.engine, &names)), &mut problems);

    problems.extend(spec.databases.iter().filter_map(refuse_stray_options));
    let mut databases = spec.databases.clone();
    if !databases.iter().any(|database| database.name == DEFAULT_DATABASE) {
        databases.insert(0, LogicalDatabase { name: DEFAULT_DATABASE.into(), ..LogicalDatabase::default() });
    }
    let (mut accounts, refused_users) = accounts(database, &names, &databases, &mut problems);
    let consumers: Vec<_> = spec.change_streams.iter().map(ChangeStream::user).collect();
    for (stream, user) in spec.change_streams.iter().zip(consumers.clone()) {
        if databases.iter().all(|database| database.name != stream.database) {
            let field = format!("changeStreams[{}].database", stream.name);
            problems.push(Problem::invalid(
                &field,
                format!("\"{}\" is not in spec.databases; add it there", stream.database),
            ));
        }
        accounts.push(Account { user, secret_name: names.stream_secret(&stream.name), rotation: None });
    }

    let replicas = scale::members(database);
    let replication = spec.replication.clone().unwrap_or_default();
    let default_durability = if replicas == 2 { Durability::Preferred } else { Durability::Required };
    Desired {
        names,
        uid: database.metadata.uid.clone().unwrap_or_default(),
        engine: spec.engine,
        replicas,
        most_voters: scale::MOST_VOTERS,
        durability: replication.durability.unwrap_or(default_durability),
        max_lag_seconds: replication.max_lag_seconds.map(i32::unsigned_abs),
        failover_timeout: Duration::from_secs(replication.failover_timeout_seconds.unwrap_or(3).unsigned_abs().into()),
        paused: spec.paused,
        hibernate: spec.hibernate,
        accepts_collation_change: (database.annotations().get(ACCEPT_COLLATION_ANNOTATION))
            .is_some_and(|value| value.trim().eq_ignore_ascii_case("true")),
        version: spec.version.clone(),
        image: spec.image.clone().unwrap_or_else(|| format!("{repository}:{}", spec.version)),
        stock_repository: spec.image.is_none().then_some(repository),
        upgrade: spec.upgrade.clone().unwrap_or_default(),
        upgrade_retry: database.annotations().get(RETRY_UPGRADE_ANNOTATION).cloned(),
        image_pull_secrets: spec.image_pull_secrets.iter().map(|secret| secret.name.clone()).collect(),
        pod,
        pod_additions,
        claim_metadata: spec.claim_metadata.clone().unwrap_or_default(),
        secret_metadata: spec.secret_metadata.clone().unwrap_or_default(),
        restarted_at,
        resources,
        parameters,
        creation_parameters: parameters::for_creation(spec.engine, &spec.parameters),
        tls: spec.tls.clone().unwrap_or_default(),
        services: spec.services.clone().unwrap_or_default(),
        auto_grow,
        storage_size,
        storage_class: spec.storage_class_name.clone(),
        databases,
        accounts,
        refused_users,
        networks: spec
            .users
            .iter()
            .chain(&consumers)
            .filter_map(|user| Some((user.name.clone(), user.parsed_networks()?)))
            .collect(),
        backup,
        restore: spec.restore.clone(),
        streams: spec.change_streams.iter().map(ChangeStream::for_agents).collect(),
        gateway: spec.gateway.clone(),
        gateway_resources,
        gateway_restart: database.annotations().get(GATEWAY_RESTARTED_AT_ANNOTATION).cloned(),
        maintenance,
        maintain_at,
        problems,
    }
}

/// `resources` and `parameters`. If the server would be killed at its limit, the change of either is refused.
fn server_settings(
    database: &Database,
    problems: &mut Vec<Problem>,
) -> (Field<ResourceRequirements>, Field<Parameters>) {
    let (spec, profile) = (&database.spec, database.spec.engine.profile());
    let resources =
        Field::checked(Some(resources("resources", spec.resources.as_ref(), profile.memory_request)), problems);
    let parameters = Field::checked(Some(parameters::canonical(spec.engine, &spec.parameters)), problems);
    let Some(limit) = resources.get().and_then(|given| quantity::bytes(&given.limits.as_ref()?.get("memory")?.0))
    else {
        return (resources, parameters);
    };
    if limit < profile.least_memory {
        let problem = format!("is too low for this engine; set it to {}Mi or more", profile.least_memory >> 20);
        problems.push(Problem::invalid("resources.limits.memory", problem));
        return (Field::Refused, parameters);
    }
    let (name, unit) = profile.cache_parameter;
    let in_force = database.status.as_ref().map(|status| &status.applied_parameters);
    let room = limit - profile.least_memory * 3 / 4;
    let is_too_large = |all: Option<&Parameters>| all.and_then(|all| size_in_bytes(all.get(name)?, unit)) > Some(room);
    if is_too_large(parameters.get().or(in_force)) {
        let problem =
            format!("doesn't fit into spec.resources.limits.memory; raise that, or use at most {}MB", room >> 20);
        problems.push(refuse_parameter(name, problem));
        return (Field::Refused, Field::Refused);
    }
    // The server may yet refuse the set with the smaller cache.
    (if is_too_large(in_force) { Field::Refused } else { resources }, parameters)
}

fn growth(given: &AutoGrow, storage_size: Option<u64>) -> Result<DesiredGrowth, Problem> {
    Ok(DesiredGrowth {
        threshold_percent: given.threshold_percent.and_then(|percent| percent.try_into().ok()).unwrap_or(80),
        limit: size("storageAutoGrow.limit", &given.limit, storage_size.unwrap_or(SMALLEST_VOLUME))?,
    })
}

fn annotated_time(database: &Database, annotation: &str) -> Option<Result<DateTime<Utc>, Problem>> {
    let text = database.annotations().get(annotation)?;
    let message = format!("{annotation} must be a time such as 2026-01-31T12:00:00Z");
    Some(text.trim().parse().map_err(|_| Problem { reason: Reason::InvalidSpec, message }))
}

fn size(field: &str, size: &Amount, least: u64) -> Result<u64, Problem> {
    let text = size.text();
    let problem = || format!("\"{text}\" is not a size of at least {}Mi; write it like 10Gi", least >> 20);
    let usable = |bytes: &u64| (least..1 << 60).contains(bytes);
    quantity::bytes(&text).filter(usable).ok_or_else(|| Problem::invalid(field, problem()))
}

fn resources(field: &str, given: Option<&Resources>, memory: &str) -> Result<ResourceRequirements, Problem> {
    let convert = |part: &str, values: &BTreeMap<String, Amount>| {
        let checked = values.iter().map(|(name, value)| match value.text() {
            text if quantity::millis(&text).is_some() => Ok((name.clone(), Quantity(text))),
            text => Err(Problem::invalid(
                &format!("{field}.{part}.{name}"),
                format!("\"{text}\" is not a quantity; write it like 500m or 1Gi"),
            )),
        });
        checked.collect::<Result<BTreeMap<_, _>, _>>()
    };
    let given = given.cloned().unwrap_or_default();
    let (mut requests, limits) = (convert("requests", &given.requests)?, convert("limits", &given.limits)?);
    for (name, request) in &requests {
        if limits.get(name).is_some_and(|limit| quantity::millis(&limit.0) < quantity::millis(&request.0)) {
            return Err(Problem::invalid(&format!("{field}.requests.{name}"), "is above its limit; lower it"));
        }
    }
    // Kubernetes takes a limit without a request as the request too.
    for (name, modest) in [("cpu", "100m"), ("memory", memory)] {
        if !limits.contains_key(name) {
            requests.entry(name.into()).or_insert_with(|| Quantity(modest.into()));
        }
    }
    Ok(ResourceRequirements { requests: Some(requests), limits: Some(limits), claims: None })
}

fn backup(spec: &Backup, memory: &str) -> Result<DesiredBackup, Problem> {
    let volume_size = spec.volume.as_ref().and_then(|volume| volume.size.as_ref());
    Ok(DesiredBackup {
        spec: spec.clone(),
        schedule: timing::schedule("backup", &spec.schedule, spec.time_zone.as_deref())?,
        size: volume_size.map(|given| size("backup.volume.size", given, 1 << 20)).transpose()?,
        resources: resources("backup.resources", spec.resources.as_ref(), memory)?,
    })
}

fn refuse_stray_options(database: &LogicalDatabase) -> Option<Problem> {
    let stray = database.extension_options.keys().find(|name| !database.extensions.contains(name))?;
    let field = format!("databases[{}].extensionOptions", database.name);
    Some(Problem::invalid(&field, format!("\"{stray}\" is not among its extensions; add it there")))
}

fn accounts(
    database: &Database,
    names: &Names,
    databases: &[LogicalDatabase],
    problems: &mut Vec<Problem>,
) -> (Vec<Account>, Vec<String>) {
    let secret_of = |user: &User| user.secret_name.clone().unwrap_or_else(|| names.user_secret(&user.name));
    let users = &database.spec.users;
    let holders = database.status.iter().flat_map(|status| &status.users);
    // In a collision, whoever has the Secret already keeps it. Otherwise one user would get another's password.
    let holder_of = |secret: &str| {
        let claimants = || users.iter().filter(|user| secret_of(user) == secret);
        let holds = |user: &&User| holders.clone().any(|held| held.name == user.name && held.secret_name == secret);
        claimants().find(holds).or_else(|| claimants().next()).map(|user| &user.name)
    };
    let our_secrets = [
        names.credentials_secret(),
        names.ca_secret(),
        names.member_tls_secret(),
        names.backup_tls_secret(),
        names.store_secret(),
    ];
    let of_streams = database.spec.change_streams.iter().map(|stream| names.stream_secret(&stream.name));
    let of_gateway = database.spec.gateway.as_ref().map(|_| names.gateway());
    let of_rotation = users.iter().any(|user| user.rotation.is_some()).then(|| names.rotation_secret());
    let our_secrets: Vec<_> = our_secrets.into_iter().chain(of_streams).chain(of_gateway).chain(of_rotation).collect();
    let check = |user: &User, secret: &String| {
        let refuse =
            |part: &str, problem: String| Err(Problem::invalid(&format!("users[{}].{part}", user.name), problem));
        let is_label = |part: &str| !part.is_empty() && !part.starts_with('-') && !part.ends_with('-');
        if let Some(unknown) =
            user.databases.iter().flatten().find(|name| !databases.iter().any(|known| known.name == **name))
        {
            refuse("databases", format!("\"{unknown}\" is not in spec.databases; add it there"))
        } else if let Some(wrong) = user.networks.iter().flatten().find(|text| parse_network(text).is_none()) {
            refuse("networks", format!("\"{wrong}\" is not a network; write it like 10.0.0.0/8"))
        } else if !secret.split('.').all(is_label) {
            refuse("secretName", format!("\"{secret}\" can't be a Secret's name; set another"))
        } else if our_secrets.contains(secret) || holder_of(secret) != Some(&user.name) {
            refuse("secretName", format!("the Secret {secret} is taken; set another name"))
        } else if database.spec.tls.as_ref().is_some_and(|tls| tls.secret_name.as_ref() == Some(secret)) {
            refuse(
                "secretName",
                format!("{secret} is also spec.tls.secretName, which is never written; set another name"),
            )
        } else if user.password_secret_ref.as_ref().is_some_and(|source| source.name == *secret) {
            refuse(
                "secretName",
                format!("{secret} is also the passwordSecretRef, which is never written; set another name"),
            )
        } else {
            Ok(())
        }
    };

    let owner = User { name: DEFAULT_USER.into(), privileges: Privileges::Readwrite, ..User::default() };
    let mut accounts = vec![Account { user: owner, secret_name: names.credentials_secret(), rotation: None }];
    let mut refused = Vec::new();
    for user in users {
        let secret_name = secret_of(user);
        let rotation = || user.rotation.as_ref().map(|rotation| rotation.times(&user.name)).transpose();
        match check(user, &secret_name).and_then(|()| rotation()) {
            Ok(rotation) => accounts.push(Account { user: user.clone(), secret_name, rotation }),
            Err(problem) => {
                problems.push(problem);
                refused.push(user.name.clone());
            }
        }
    }
    (accounts, refused)
}
