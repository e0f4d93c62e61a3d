//! `switchover` and `promote`: a person's requests for another primary.

use std::io::IsTerminal;

use database_operator::api::ConditionType;
use database_operator::api::names::{FORCE_PROMOTE_ANNOTATION, SWITCHOVER_ANNOTATION};
use serde_json::json;

use crate::interrupt::Interrupt;
use crate::kubectl::{Found, Kubectl};
use crate::screen::{BAD, paint};
use crate::waiting::{Progress, STALL_GRACE};
use crate::{Change, Failure, Result, status};

#[derive(clap::Args)]
pub struct Switchover {
    #[command(flatten)]
    change: Change,
    /// The new primary: a pod, or its number [default: the first replica that serves]
    member: Option<String>,
}

#[derive(clap::Args)]
pub struct Promote {
    #[command(flatten)]
    change: Change,
    /// The new primary: a pod, or its number
    member: String,
    /// Accept that the commits which this member lacks are lost
    #[arg(long)]
    force: bool,
    /// Don't ask for confirmation
    #[arg(long, short, requires = "force")]
    yes: bool,
}

pub fn switch_over(kubectl: &Kubectl, Switchover { change, member }: &Switchover) -> Result {
    let found = kubectl.database(&change.name)?;
    found.check_awake()?;
    let (wanted, see) = (member.as_ref().map(|given| found.member(given)).transpose()?, found.command("status", ""));
    if wanted.is_some() && wanted == found.status.primary_instance {
        return change.ending.conclude(&found, &format!("{} is the primary already", wanted.unwrap_or_default()));
    }
    if !found.status.is(ConditionType::Available) || found.status.standby.is_some() {
        return Err(Failure::new(format!("{} has no working primary to hand over", change.name), see));
    }
    let mut replicas =
        found.status.members.iter().filter(|member| member.ready && member.role == "replica" && !member.reader);
    match (replicas.find(|member| wanted.as_ref().is_none_or(|pod| *pod == member.name)), &wanted) {
        (Some(target), _) => request(kubectl, change, &found, SWITCHOVER_ANNOTATION, &target.name),
        (None, Some(pod)) => {
            Err(Failure::new(format!("{pod} doesn't serve or doesn't vote, so it can't take over"), see))
        }
        (None, None) => Err(Failure::new(format!("{} has no replica that serves", change.name), see)),
    }
}

pub fn promote(kubectl: &Kubectl, Promote { change, member, force, yes }: &Promote) -> Result {
    let found = kubectl.database(&change.name)?;
    found.check_awake()?;
    let pod = found.member(member)?;
    if change.ending.no_wait {
        return Err(Failure::new(
            "a forced promotion that isn't waited for might strike much later",
            "leave out --no-wait",
        ));
    }
    let Some(blocked) = &found.status.blocked else {
        let hint = if found.database.spec.standby.is_some() {
            "remove spec.standby first".into()
        } else if found.status.is(ConditionType::Available) {
            found.command("switchover", &pod)
        } else {
            found.command("status", "--watch")
        };
        return Err(Failure::new(format!("{} isn't waiting for a forced promotion", change.name), hint));
    };
    let members = status::members(kubectl, &found);
    let others: Vec<_> = members.iter().map(|member| member.name.as_str()).filter(|name| *name != pod).collect();
    anstream::eprintln!("{}: {}.\n\n{}\n", change.name, blocked.message, status::member_table(&members));
    anstream::eprintln!(
        "{} every commit that {pod} lacks, also if its client was told that it succeeded.",
        paint(BAD, "Lost for good:")
    );
    if let Some(lag) = members.iter().find(|member| member.name == pod).and_then(|member| member.lag_seconds) {
        anstream::eprintln!("The newest commit on {pod} is {:.0} s old, so any later one is among them.", lag + 1.0);
    }
    if found.status.standby.is_none() {
        let others = others.join(" and ");
        anstream::eprintln!("Where {others} hold such commits, their data is overwritten when they return.");
    }
    anstream::eprintln!("The old primary is not stopped by this. Make sure that it is off.\n");
    if !force {
        return Err(Failure::new("nothing was changed", "add --force to accept that"));
    }
    if !yes {
        confirm(&pod)?;
    }
    request(kubectl, change, &found, FORCE_PROMOTE_ANNOTATION, &pod)
}

fn confirm(pod: &str) -> Result {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::new("nothing was changed, since there is no terminal to confirm on", "add --yes"));
    }
    anstream::eprint!("Type {pod} to go on: ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if answer.trim() == pod {
        Ok(())
    } else {
        Err(Failure::new("nothing was changed", format!("the answer had to be {pod}")))
    }
}

/// A request stands until it is removed, so one that failed is taken back: it might strike much later.
fn request(kubectl: &Kubectl, change: &Change, before: &Found, annotation: &str, pod: &str) -> Result {
    let annotate =
        |value: Option<String>| kubectl.patch(&change.name, &json!({"metadata": {"annotations": {annotation: value}}}));
    // Without a record, `status.epoch` isn't the one that the volumes hold.
    let epoch = before.status.blocked.as_ref().map(|blocked| blocked.epoch).or(before.status.epoch).unwrap_or_default();
    let interrupt = Interrupt::listen()?;
    let judge = |found: &Found| match progress(before, found, epoch, pod) {
        Progress::Doing(_) | Progress::Stalled(_) if interrupt.has_come() => {
            let message = "interrupted; the request is taken back, but a change that has begun goes on";
            Ok(Progress::Failed(Failure::new(message, found.command("status", ""))))
        }
        progress => Ok(progress),
    };
    let asked = annotate(Some(format!("{pod}@{epoch}")));
    let waited = asked.and_then(|()| change.ending.wait(kubectl, &change.name, STALL_GRACE, judge));
    if !change.ending.no_wait {
        annotate(None)?;
    }
    let after = waited?;
    let said = after.status.last_action.as_ref().filter(|action| action.result == "Succeeded");
    change.ending.conclude(&after, &said.map_or(format!("{pod} is the primary"), |action| action.message.clone()))
}

fn progress(before: &Found, found: &Found, epoch: i64, pod: &str) -> Progress {
    let status = &found.status;
    let is_changing = status.replication.as_ref().is_some_and(|record| record.change.is_some());
    let available = status.condition(ConditionType::Available);
    let refusal = status.last_action.as_ref().filter(|action| action.result == "Refused");
    match status
        .primary_instance
        .as_deref()
        .filter(|_| status.epoch > Some(epoch) && status.is(ConditionType::Available))
    {
        Some(primary) if primary == pod => Progress::Done,
        Some(primary) => {
            Progress::Failed(Failure::new(format!("{primary} became the primary instead"), found.command("status", "")))
        }
        None if is_changing || status.epoch > Some(epoch) => {
            Progress::Doing(available.map(|condition| found.message_of(condition)).unwrap_or_default())
        }
        // The same refusal isn't written twice, so an earlier one counts if it lasts.
        None => match refusal {
            Some(action) if status.last_action != before.status.last_action => {
                Progress::Failed(Failure::new(&action.message, found.command("status", "")))
            }
            _ => Progress::Stalled(format!(
                "the operator hasn't taken up the request; it must be running, and {pod} must be up with its data"
            )),
        },
    }
}
