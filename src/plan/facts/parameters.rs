//! Takes the spec's parameters and the agents' verdicts on them, and gives those that the servers are to run with.
//!
//! New ones are proposed to the agents, used once each has passed them, and recorded in the status once one
//! runs with them. If a server objects before that, all go back to the recorded ones.

use super::template::Template;
use super::version;
use crate::api::{DatabaseStatus, LOWER_CASE_NAMES, Problem, refuse_parameter};
use crate::plan::Snapshot;
use crate::protocol::{Configuration, Objection, Ordinal, ParameterVerdict, Parameters, ServerState, digest};

#[derive(Debug, Default)]
pub struct Choice {
    pub in_use: Parameters,
    pub proposal: Option<Parameters>,
    /// No server has judged the proposal yet.
    pub is_open: bool,
    pub problem: Option<Problem>,
    /// For the status.
    pub proven: Parameters,
}

pub fn choose(
    snapshot: &Snapshot,
    stored: &DatabaseStatus,
    template: Option<&Template>,
    wants_upgrade: bool,
) -> Choice {
    let mut proven = stored.applied_parameters.clone();
    let Some(of_data) = creation_parameters(snapshot, stored) else {
        return Choice { is_open: true, in_use: proven.clone(), proven, ..Choice::default() };
    };
    // Whatever becomes of the others, no server starts without these.
    proven.remove(LOWER_CASE_NAMES);
    proven.extend(of_data.clone());
    if snapshot.desired.creation_parameters.as_ref().is_some_and(|wanted| *wanted != of_data) {
        let value = of_data.get(LOWER_CASE_NAMES).map_or("0", String::as_str);
        let cure = "set it to that, or create another Database and load a dump into it";
        let problem = refuse_parameter(LOWER_CASE_NAMES, format!("the data was made with {value}; {cure}"));
        return Choice { problem: Some(problem), in_use: proven.clone(), proven, ..Choice::default() };
    }
    // Both versions must start with those that were rehearsed.
    if version::stored_upgrade(&snapshot.desired, stored).is_some_and(|upgrade| !upgrade.step.is_past_return()) {
        return Choice { in_use: proven.clone(), proven, ..Choice::default() };
    }
    match judge(snapshot, &proven, template) {
        // They may be meant for the new version, which the rehearsal asks. One that it would refuse can go at once.
        Choice { problem: Some(_), proposal: Some(wanted), .. } if wants_upgrade => {
            proven.retain(|name, _| wanted.contains_key(name));
            Choice { in_use: proven.clone(), proven, proposal: Some(wanted), ..Choice::default() }
        }
        choice => choice,
    }
}

/// Those that the data was made with, or will be. A running server knows best, since its volume may have been adopted.
fn creation_parameters(snapshot: &Snapshot, stored: &DatabaseStatus) -> Option<Parameters> {
    let mut reports = snapshot.agents.values().filter_map(|contact| contact.state.as_ref()?.configuration.as_ref());
    if let Some(running) = reports.find(|report| report.parameters.is_some()) {
        return Some(running.creation_parameters.clone());
    }
    if stored.applied_accounts.is_none() {
        return snapshot.desired.creation_parameters.clone();
    }
    Some(stored.applied_parameters.clone().into_iter().filter(|(name, _)| name == LOWER_CASE_NAMES).collect())
}

/// `proven` are the last that a server ran with.
fn judge(snapshot: &Snapshot, proven: &Parameters, template: Option<&Template>) -> Choice {
    let kept = Choice { in_use: proven.clone(), proven: proven.clone(), ..Choice::default() };
    let Some(wanted) = snapshot.desired.parameters.get().filter(|wanted| *wanted != proven).cloned() else {
        return kept;
    };
    let (id, proposal) = (digest(&wanted), Some(wanted.clone()));
    let reports = || {
        let states =
            snapshot.agents.iter().filter_map(|(ordinal, contact)| Some((*ordinal, contact, contact.state.as_ref()?)));
        states.filter_map(|(ordinal, contact, state)| {
            Some((ordinal, contact.connected && state.server != ServerState::Building, state.configuration.as_ref()?))
        })
    };
    // `None` while a member has yet to give its verdict.
    let verdicts = || {
        let judges = reports().filter(|(_, can_judge, _)| *can_judge);
        judges.map(|(ordinal, _, report)| (ordinal, report.verdict.as_ref().filter(|verdict| verdict.of == id)))
    };

    // The new image may have a library that the old one lacks. Then they wait until every member has that image.
    let has_image = |ordinal: Ordinal| {
        snapshot.children.pod(ordinal).zip(template).is_some_and(|(pod, template)| template.shares_image_with(pod))
    };
    let mut current = verdicts().filter(|(ordinal, _)| has_image(*ordinal));
    if let Some(objection) = current.find_map(|(_, verdict)| verdict?.objection.as_ref()) {
        return Choice { proposal, problem: Some(problem(objection)), ..kept };
    }
    let passes = |verdict: Option<&ParameterVerdict>| {
        verdict.is_some_and(|verdict| verdict.of == id && verdict.objection.is_none())
    };
    let is_passed = verdicts().next().is_some() && verdicts().all(|(_, verdict)| passes(verdict));
    // They stay in use while a member restarts for them.
    let is_in_use = reports().any(|(_, _, report)| report.parameters.as_ref() == Some(&id))
        || (verdicts().next().is_none() && reports().any(|(_, _, report)| passes(report.verdict.as_ref())));
    if !wanted.is_empty() && !is_passed && !is_in_use {
        return Choice { proposal, is_open: true, ..kept };
    }
    let runs_with = |report: &Configuration| {
        report.parameters.as_ref() == Some(&id) && !report.needs_restart && !report.awaits_primary
    };
    let proven = if reports().any(|(_, _, report)| runs_with(report)) { wanted.clone() } else { kept.proven };
    Choice { in_use: wanted, proposal, proven, ..Choice::default() }
}

fn problem(Objection { name, problem }: &Objection) -> Problem {
    name.as_ref().map_or_else(|| Problem::invalid("parameters", problem), |name| refuse_parameter(name, problem))
}
