//! `status`: takes a Database and its members' metrics, and gives one screen.

use std::io::IsTerminal;
use std::time::Duration;

use chrono::Utc;
use database_operator::api::ConditionType;
use database_operator::api::Reason;
use database_operator::api::names::METRICS_PORT;
use database_operator::api::{
    ChangeStreamStatus, DatabaseStatus, GatewayStatus, MaintenanceStatus, MemberStatus, Phase, StandbyStatus, Truth,
    UpgradeStatus, UpgradeStep,
};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use crate::Result;
use crate::kubectl::{Found, Kubectl};
use crate::screen::{self, BAD, BOLD, DIM, DOUBTFUL, Format, GOOD, Output, ago, bytes, moment, paint};

const REFRESH: Duration = Duration::from_secs(2);
/// Percent of a volume.
const FILLING: f64 = 85.0;
/// Seconds.
const LAGGING: f64 = 30.0;

#[derive(clap::Args)]
pub struct Options {
    /// The Database
    name: String,
    /// Go on showing it as it changes
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    role: String,
    reader: bool,
    ready: bool,
    message: Option<String>,
    node: Option<String>,
    pub lag_seconds: Option<f64>,
    connections: Option<f64>,
    disk_used_bytes: Option<f64>,
    disk_free_bytes: Option<f64>,
}

impl Member {
    fn disk_percent(&self) -> Option<f64> {
        Some(self.disk_used_bytes? * 100.0 / (self.disk_used_bytes? + self.disk_free_bytes?))
    }
}

#[derive(Serialize)]
struct Advice {
    reason: String,
    message: String,
    next: String,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let mut shown = render(kubectl, &options.name, &options.output)?;
    let redraws = options.watch && options.output.output.is_none() && std::io::stdout().is_terminal();
    // In one write, so that it doesn't flicker. This is no colour, so it isn't stripped with them.
    let show = |text: &str| {
        let mut screen = anstream::AutoStream::new(Vec::new(), anstream::stdout().current_choice());
        std::io::Write::write_all(&mut screen, format!("{text}\n").as_bytes())?;
        let start = if redraws { "\x1b[H\x1b[2J" } else { "" };
        std::io::Write::write_all(&mut std::io::stdout(), &[start.as_bytes(), &screen.into_inner()].concat())
    };
    // A reader that has gone, such as `head`, ends it.
    let mut is_read = show(&shown).is_ok();
    while options.watch && is_read {
        std::thread::sleep(REFRESH);
        match render(kubectl, &options.name, &options.output) {
            Ok(text) if text == shown => {}
            Ok(text) => {
                let between = match options.output.output {
                    Some(Format::Yaml) => "---\n",
                    None if !redraws => "\n",
                    _ => "",
                };
                is_read = show(&format!("{between}{text}")).is_ok();
                shown = text;
            }
            Err(failure) => {
                anstream::eprintln!("{} {}", paint(BAD, "error:"), failure.message);
                shown.clear();
            }
        }
    }
    Ok(())
}

pub fn render(kubectl: &Kubectl, name: &str, output: &Output) -> Result<String> {
    let found = kubectl.database(name)?;
    let members = members(kubectl, &found);
    let problems = problems(&found, &members);
    let mut whole = json!(DatabaseStatus { replication: None, applied_accounts: None, ..found.status.clone() });
    let more = [
        ("name", json!(name)),
        ("namespace", json!(found.names.namespace)),
        ("engine", json!(found.database.spec.engine)),
        ("members", json!(members)),
        ("problems", json!(problems)),
    ];
    more.into_iter().for_each(|(key, value)| whole[key] = value);
    output.render(&whole, || {
        let table = (!members.is_empty()).then(|| member_table(&members));
        let advice = problems.iter().map(|Advice { reason, message, next }| {
            format!("{} {message}\n{} {next}", paint(BAD, format!("{reason}:")), paint(BOLD, "Next:"))
        });
        [summary(&found)].into_iter().chain(table).chain(advice).collect::<Vec<_>>().join("\n\n")
    })
}

/// A member's page of metrics, through the API server.
pub fn metrics(kubectl: &Kubectl, found: &Found, pod: &str) -> Result<String> {
    let path = format!("/api/v1/namespaces/{}/pods/{pod}:{METRICS_PORT}/proxy/metrics", found.names.namespace);
    kubectl.text(&["get", "--raw", &path, "--request-timeout=7s"])
}

/// What can't be read is left out, so that the rest still shows.
pub fn members(kubectl: &Kubectl, found: &Found) -> Vec<Member> {
    let pods: Vec<Pod> = kubectl.list("pods", &found.names.member_selector()).unwrap_or_default();
    let member = |MemberStatus { name, role, reader, ready, message }| {
        let pod = pods.iter().find(|pod| pod.name_any() == name);
        let page = pod.and_then(|_| metrics(kubectl, found, &name).ok()).unwrap_or_default();
        let sum = |metric: &str| {
            let samples =
                page.lines().filter(|line| line.strip_prefix(metric).is_some_and(|rest| rest.starts_with('{')));
            samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b)
        };
        Member {
            node: pod.and_then(|pod| pod.spec.as_ref()?.node_name.clone()),
            lag_seconds: sum("database_replication_lag_seconds"),
            connections: sum("database_connections"),
            disk_used_bytes: sum("database_disk_used_bytes"),
            disk_free_bytes: sum("database_disk_free_bytes"),
            name,
            role,
            reader,
            ready,
            message,
        }
    };
    std::thread::scope(|scope| {
        let reading: Vec<_> = found.status.members.iter().map(|shown| scope.spawn(|| member(shown.clone()))).collect();
        reading.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

pub fn member_table(members: &[Member]) -> String {
    let row = |member: &Member| {
        let or_dash = |cell: Option<String>| cell.unwrap_or(paint(DIM, "-"));
        let warn = |is_bad: bool, text: String| if is_bad { paint(DOUBTFUL, text) } else { text };
        let disk = member.disk_percent().zip(member.disk_free_bytes);
        vec![
            member.name.clone(),
            match member.role.as_str() {
                "primary" => paint(BOLD, &member.role),
                _ if member.reader => "reader".into(),
                role => role.into(),
            },
            or_dash(member.lag_seconds.map(|lag| warn(lag >= LAGGING, format!("{lag:.0}s")))),
            or_dash(member.connections.map(|count| count.to_string())),
            or_dash(
                disk.map(|(percent, free)| warn(percent >= FILLING, format!("{percent:.0}%, {} free", bytes(free)))),
            ),
            or_dash(member.node.clone()),
            member
                .message
                .as_ref()
                .map_or(paint(GOOD, "serving"), |why| paint(DOUBTFUL, why.split(';').next().unwrap_or(why))),
        ]
    };
    screen::table(&["MEMBER", "ROLE", "LAG", "SESSIONS", "DISK", "NODE", "STATE"], members.iter().map(row))
}

fn summary(found: &Found) -> String {
    let (spec, status) = (&found.database.spec, &found.status);
    let colour = match status.phase {
        Phase::Running | Phase::Standby | Phase::BackingUp | Phase::Hibernated if status.is(ConditionType::Ready) => {
            GOOD
        }
        Phase::Failed => BAD,
        _ => DOUBTFUL,
    };
    let engine = format!("{} {}", spec.engine.profile().name, status.version.as_ref().unwrap_or(&spec.version));
    let title = format!("{}   {engine}   {}", paint(BOLD, &found.names), paint(colour, format!("{:?}", status.phase)));
    let backups = match (&spec.backup, status.backups.first()) {
        (None, _) => "none are configured".into(),
        (Some(backup), last) => {
            let schedule = if backup.suspend || status.standby.is_some() {
                "suspended".into()
            } else {
                format!("scheduled \"{}\"", backup.schedule)
            };
            let last = last.map_or("none yet".into(), |last| {
                format!(
                    "{}, {}, {}",
                    ago(last.time),
                    bytes(last.size as f64),
                    if last.verified { "verified" } else { "not verified" }
                )
            });
            format!("{last}; {schedule}")
        }
    };
    let rows = [
        (
            "Doing",
            status
                .condition(ConditionType::Reconciling)
                .filter(|_| status.is(ConditionType::Reconciling))
                .map(|condition| found.message_of(condition)),
        ),
        ("Host", status.connection_info.as_ref().map(|info| format!("{}:{}", info.host, info.port))),
        ("Standby", status.standby.as_ref().map(standby_line)),
        ("Gateway", status.gateway.as_ref().map(gateway_line)),
        ("Maintenance", status.maintenance.as_ref().map(maintenance_line)),
        ("Backup", Some(backups)),
        (
            "Restorable",
            status.recovery_window.map(|window| format!("from {} to {}", moment(window.from), moment(window.to))),
        ),
        ("Import", status.import.as_ref().filter(|import| !import.step.is_over()).map(crate::import::line)),
        (
            "Streams",
            Some(status.change_streams.iter().map(stream_text).collect::<Vec<_>>().join(", "))
                .filter(|text| !text.is_empty()),
        ),
        ("Upgrade", status.upgrade.as_ref().map(upgrade_line)),
        ("Last action", status.last_action.as_ref().map(|action| format!("{}: {}", ago(action.time), action.message))),
    ];
    let rows = rows.into_iter().filter_map(|(label, text)| Some(vec![paint(DIM, label), text?]));
    let rehearsal = status
        .upgrade
        .iter()
        .filter(|upgrade| upgrade.step != UpgradeStep::Reverted)
        .flat_map(|upgrade| &upgrade.rehearsal);
    let is_recent = status
        .upgrade
        .as_ref()
        .is_some_and(|upgrade| upgrade.committed_at.is_none_or(|at| (Utc::now() - at).num_days() < 7));
    let notes = rehearsal.filter(|_| is_recent).flat_map(|rehearsal| &rehearsal.attention);
    let rows = rows.chain(notes.map(|note| vec![paint(DOUBTFUL, "Attention"), note.clone()]));
    format!("{title}\n{}", screen::table(&[], rows))
}

fn standby_line(standby: &StandbyStatus) -> String {
    let data = standby.data_until.map(|until| format!("; it has the commits up to {}, {}", moment(until), ago(until)));
    format!("{}{}", standby.message, data.unwrap_or_default())
}

fn gateway_line(GatewayStatus { host, replicas, ready_replicas, last_move, .. }: &GatewayStatus) -> String {
    let last = last_move.as_ref().map(|last| {
        format!("; the last switchover kept {} sessions and closed {}", last.moved, last.closed.values().sum::<i32>())
    });
    format!("{host}, {ready_replicas} of {replicas} pods ready{}", last.unwrap_or_default())
}

fn maintenance_line(status: &MaintenanceStatus) -> String {
    let window = match (status.open_until, status.next_window) {
        (Some(end), _) => format!("the window is open until {}", moment(end)),
        (None, Some(start)) => format!("the next window opens {}", moment(start)),
        (None, None) => "there is no window".into(),
    };
    if status.pending.is_empty() { window } else { format!("{window}, for {}", status.pending.join(" and ")) }
}

fn stream_text(stream: &ChangeStreamStatus) -> String {
    format!("{} is {:?}{}", stream.name, stream.state, if stream.protected { "" } else { " and unprotected" })
}

fn upgrade_line(UpgradeStatus { from, to, step, since, message, rehearsal, .. }: &UpgradeStatus) -> String {
    let took =
        rehearsal.as_ref().map(|rehearsal| format!(", rehearsed in {} s", rehearsal.seconds)).unwrap_or_default();
    // A failure's message is among the problems.
    let message = if *step == UpgradeStep::Failed { String::new() } else { format!(": {message}") };
    format!("{from} to {to}{took}; {step:?} {}{message}", ago(*since))
}

fn problems(found: &Found, members: &[Member]) -> Vec<Advice> {
    let (status, mut problems) = (&found.status, Vec::<Advice>::new());
    let mut add = |reason: &str, message: &str, next: String| {
        if !problems.iter().any(|known| known.reason == reason) {
            problems.push(Advice { reason: reason.into(), message: message.into(), next });
        }
    };
    if !found.is_current() {
        let next =
            "if this lasts, check that an operator runs, and that its namespaces and selector cover this Database";
        add("Unseen", "the operator hasn't seen the latest spec", next.into());
    }
    let is_expected = found.database.spec.hibernate || (!status.is_established() && !status.is(ConditionType::Stalled));
    let bad = [
        (ConditionType::Stalled, Truth::True),
        (ConditionType::Available, Truth::False),
        (ConditionType::Degraded, Truth::True),
        (ConditionType::SpecUnused, Truth::True),
        (ConditionType::BackupHealthy, Truth::False),
        (ConditionType::ArchivingHealthy, Truth::False),
    ];
    for (kind, truth) in bad {
        let Some(condition) = status.condition(kind).filter(|condition| condition.status == truth) else { continue };
        let is_forceable = found.is_about_blocked_election(condition);
        let is_told = status.is(ConditionType::Stalled) && !is_forceable;
        if kind != ConditionType::Available || !(is_expected || is_told) {
            let next = match is_forceable {
                true if status.standby.is_some() => {
                    format!("have the source hand over; if it is lost: {}", found.command("promote", "MEMBER --force"))
                }
                true => format!(
                    "bring the members back; if they are lost for good: {}",
                    found.command("promote", "MEMBER --force")
                ),
                false => next_step(found, members, condition.reason()),
            };
            add(&condition.reason, &found.message_of(condition), next);
        }
    }
    if status
        .condition(ConditionType::BackupHealthy)
        .is_some_and(|condition| condition.reason() == Some(Reason::NoBackupYet))
        && status.is(ConditionType::Available)
    {
        add("NoBackupYet", "nothing can be restored before the first backup", found.command("backup", ""));
    }
    for member in members.iter().filter(|_| status.is(ConditionType::Available)) {
        if member.disk_percent() >= Some(FILLING) {
            let next = "raise spec.storageSize, or set spec.storageAutoGrow";
            add("DiskFilling", &format!("the volume of {} is nearly full", member.name), next.into());
        }
        if member.lag_seconds >= Some(LAGGING) && status.standby.is_none() {
            add("Lagging", &format!("{} is far behind the primary", member.name), found.command("logs", &member.name));
        }
    }
    problems
}

fn next_step(found: &Found, members: &[Member], reason: Option<Reason>) -> String {
    let (name, namespace) = (&found.names.name, &found.names.namespace);
    let down = members.iter().find(|member| !member.ready).map_or("", |member| &member.name);
    let do_so = "do as that says";
    let Some(reason) = reason else { return do_so.into() };
    match reason {
        Reason::InvalidSpec
        | Reason::ImageUnavailable
        | Reason::RestoreFailed
        | Reason::DataExists
        | Reason::DiskFull
        | Reason::GrowthFailed
        | Reason::NoEffect
        | Reason::Paused => {
            format!("correct the spec: kubectl edit database {name} -n {namespace}")
        }
        Reason::Unschedulable | Reason::ClaimUnbound | Reason::PodMissing | Reason::Rejected => {
            format!("{do_so}; there is more in kubectl events --types Warning -n {namespace}")
        }
        Reason::MembersDown | Reason::FewerCopies => {
            format!("it heals by itself; if this lasts: {}", found.command("logs", down))
        }
        Reason::GatewayDown => format!("kubectl describe pods -n {namespace} -l db.example.com/component=gateway"),
        Reason::MemberFailing | Reason::ContainerFailing => found.command("logs", down),
        Reason::Electing
        | Reason::SwitchingOver
        | Reason::PrimaryStarting
        | Reason::RebuildingIndexes
        | Reason::Upgrading
        | Reason::Waking
        | Reason::WaitingForMembers => {
            format!("it goes on by itself: {}", found.command("status", "--watch"))
        }
        Reason::LogsDamaged => {
            format!("find what alters the store; this ends with the next backup: {}", found.command("backup", ""))
        }
        Reason::BackupFailed => format!("mend the cause, then: {}", found.command("backup", "")),
        Reason::ArchiveGap if found.database.spec.backup.as_ref().is_some_and(|backup| !backup.suspend) => {
            format!("it goes on by itself: {}", found.command("status", "--watch"))
        }
        Reason::BackupOverdue | Reason::ArchiveGap => found.command("backup", ""),
        Reason::ArchivingFailed | Reason::ArchivingBehind => {
            "mend the store or its settings in spec.backup; archiving goes on by itself".into()
        }
        _ => do_so.into(),
    }
}
