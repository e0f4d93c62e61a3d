//! `report`: gathers a Database's objects, events, logs and metrics into one archive, with nothing secret in it.

use std::fs::File;
use std::path::PathBuf;

use chrono::Utc;
use database_operator::api::names::OPERATOR;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::kubectl::{DATABASES, Found, Kubectl};
use crate::redact::{self, Secrets};
use crate::screen::{Output, yaml};
use crate::{Failure, Result, status};

const KINDS: [&str; 9] = [
    "deployments",
    "statefulsets",
    "pods",
    "persistentvolumeclaims",
    "services",
    "poddisruptionbudgets",
    "cronjobs",
    "jobs",
    "secrets",
];
const LINES: &str = "--tail=5000";

#[derive(clap::Args)]
pub struct Options {
    /// The Database
    name: String,
    /// Where to write it [default: NAME-report-TIME.tar.gz]
    #[arg(long, short)]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

type Parts = Vec<(String, Result<String>)>;

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let found = kubectl.database(&options.name)?;
    let stem = format!("{}-report-{}", options.name, Utc::now().format("%Y%m%d-%H%M%S"));
    let path = options.file.clone().unwrap_or(format!("{stem}.tar.gz").into());
    let file = File::create_new(&path).map_err(|error| {
        Failure::new(format!("can't create {}: {error}", path.display()), "name another with --file")
    })?;

    let secrets = Secrets::read(kubectl, &found);
    let mut parts = objects(kubectl, &found);
    // A log may quote a password, which only its Secret can tell.
    match &secrets {
        Ok(_) => parts.extend([own_pods(kubectl, &found), operators(kubectl, &found)].into_iter().flatten()),
        Err(failure) => {
            parts.push(("logs".into(), Err(Failure::new(format!("they are left out, since {}", failure.message), ""))))
        }
    }
    let missing: Vec<_> =
        parts.iter().filter_map(|(name, part)| Some(format!("{name}: {}", part.as_ref().err()?.message))).collect();
    parts.push(("missing.txt".into(), Ok(missing.join("\n"))));

    let (secrets, mut names) = (secrets.unwrap_or_default(), Vec::new());
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(file, flate2::Compression::default()));
    for (name, text) in parts.into_iter().filter_map(|(name, part)| Some((name, secrets.hide(&part.ok()?)))) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Utc::now().timestamp().unsigned_abs());
        archive.append_data(&mut header, format!("{stem}/{name}"), text.as_bytes())?;
        names.push(name);
    }
    archive.into_inner()?.finish()?.sync_all()?;
    options.output.print(&json!({"file": path, "contents": names, "missing": missing}), || {
        let gaps = missing.iter().map(|gap| format!("\nwithout {gap}")).collect::<String>();
        format!("wrote {}, with {} files{gaps}", path.display(), names.len())
    })
}

fn objects(kubectl: &Kubectl, found: &Found) -> Parts {
    let read = |arguments: &[&str]| {
        let mut value: Value = serde_json::from_str(&kubectl.text(&[&["get", "--output=json"], arguments].concat())?)?;
        redact::object(&mut value);
        yaml(&value)
    };
    let (name, selector) = (&found.names.name, found.names.selector());
    let is_ours = |line: &&str| line.contains(&format!("/{name}")) || line.contains(&format!("/data-{name}-"));
    let events =
        kubectl.text(&["events", "--no-headers"]).map(|all| all.lines().filter(is_ours).collect::<Vec<_>>().join("\n"));
    let screen = status::render(kubectl, name, &Output { output: None });
    let versions =
        kubectl.text(&["version"]).map(|text| format!("Plugin Version: {}\n{text}", env!("CARGO_PKG_VERSION")));
    let whole = [
        ("status.txt", screen.map(|text| anstream::adapter::strip_str(&text).to_string())),
        ("database.yaml", read(&[DATABASES, name])),
        ("events.txt", events),
        ("versions.txt", versions),
    ];
    let children = KINDS.map(|kind| (format!("{kind}.yaml"), read(&[kind, "--selector", &selector])));
    whole.into_iter().map(|(name, part)| (name.into(), part)).chain(children).collect()
}

fn own_pods(kubectl: &Kubectl, found: &Found) -> Parts {
    let mut parts = Parts::new();
    for pod in kubectl.list::<Pod>("pods", &found.names.selector()).unwrap_or_default() {
        let name = pod.name_any();
        let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        // Other people's sidecars log what they like.
        for container in
            containers.filter(|container| ["database", "backup", "restore"].contains(&container.name.as_str()))
        {
            let log = |previous: &str| {
                kubectl
                    .text(&["logs", &name, "--container", &container.name, LINES, previous])
                    .map(|log| redact::log(&log))
            };
            parts.push((format!("logs/{name}.log"), log("--previous=false")));
            if container.restart_count > 0 {
                parts.push((format!("logs/{name}.previous.log"), log("--previous=true")));
            }
        }
        if found.names.ordinal_of_pod(&name).is_some() {
            parts.push((format!("metrics/{name}.txt"), status::metrics(kubectl, found, &name)));
        }
    }
    parts
}

/// The operators' lines about this Database, and those about none.
fn operators(kubectl: &Kubectl, found: &Found) -> Parts {
    let (selector, fields) = (
        format!("app.kubernetes.io/name={OPERATOR}"),
        r#"{range .items[*]}{.metadata.namespace} {.metadata.name}{"\n"}{end}"#,
    );
    let pods = match kubectl.text(&[
        "get",
        "pods",
        "--all-namespaces",
        "--selector",
        &selector,
        &format!("--output=jsonpath={fields}"),
    ]) {
        Ok(pods) => pods,
        Err(failure) => return vec![("operator".into(), Err(failure))],
    };
    let about = [
        format!("database={}}}", found.names),
        format!("database={} ", found.names),
        format!("\"database\":\"{}\"", found.names),
    ];
    let is_wanted = |line: &&str| {
        about.iter().any(|mark| line.contains(mark)) || !(line.contains("database=") || line.contains("\"database\":"))
    };
    let log = |(namespace, pod): (&str, &str)| {
        let all = kubectl.text(&["logs", pod, "--namespace", namespace, "--tail=100000"]);
        (format!("operator/{pod}.log"), all.map(|all| all.lines().filter(is_wanted).collect::<Vec<_>>().join("\n")))
    };
    pods.lines().filter_map(|line| line.split_once(' ')).map(log).collect()
}
