//! Takes the spec's parameters and the agents' verdicts on them, and gives those that the servers are to run with.
//!
//! New ones are proposed to the agents, used once each has passed them, and recorded in the status once one
//! runs with them. If a server objects before that, all go back to the recorded ones.

use super::{Snapshot, template};
use crate::api::{Refusal, refuse_parameter};
use crate::protocol::{Configuration, Objection, Ordinal, Parameters, Server, Verdict, digest};

#[derive(Debug, Default)]
pub struct Choice {
    pub in_use: Parameters,
    pub proposal: Option<Parameters>,
    /// No server has judged the proposal yet.
    pub is_open: bool,
    pub refusal: Option<Refusal>,
    /// For the status.
    pub proven: Parameters,
}

pub fn choose(snapshot: &Snapshot) -> Choice {
    let proven = snapshot.status().map(|status| status.applied_parameters.clone()).unwrap_or_default();
    let kept = Choice { in_use: proven.clone(), proven, ..Choice::default() };
    let Some(wanted) = snapshot.desired.parameters.clone().filter(|wanted| *wanted != kept.proven) else { return kept };
    let (id, proposal) = (digest(&wanted), Some(wanted.clone()));
    let reports = || {
        let states = snapshot.agents.iter().filter_map(|(n, contact)| Some((*n, contact, contact.state.as_ref()?)));
        states.filter_map(|(n, contact, state)| {
            Some((n, contact.connected && state.server != Server::Building, state.configuration.as_ref()?))
        })
    };
    // `None` while a member has yet to give its verdict.
    let verdicts = || {
        let judges = reports().filter(|(_, can_judge, _)| *can_judge);
        judges.map(|(n, _, own)| (n, own.verdict.as_ref().filter(|verdict| verdict.of == id)))
    };

    // The new image may have a library that the old one lacks. Then they wait until every member has that image.
    let mut current = verdicts().filter(|(ordinal, _)| has_image(snapshot, *ordinal));
    if let Some(objection) = current.find_map(|(_, verdict)| verdict?.objection.as_ref()) {
        return Choice { proposal, refusal: Some(refusal(objection)), ..kept };
    }
    let passes =
        |verdict: Option<&Verdict>| verdict.is_some_and(|verdict| verdict.of == id && verdict.objection.is_none());
    let is_passed = verdicts().next().is_some() && verdicts().all(|(_, verdict)| passes(verdict));
    // They stay in use while a member restarts for them.
    let is_in_use = reports().any(|(_, _, own)| own.parameters.as_ref() == Some(&id))
        || (verdicts().next().is_none() && reports().any(|(_, _, own)| passes(own.verdict.as_ref())));
    if !wanted.is_empty() && !is_passed && !is_in_use {
        return Choice { proposal, is_open: true, ..kept };
    }
    let runs_with =
        |own: &Configuration| own.parameters.as_ref() == Some(&id) && !own.needs_restart && !own.awaits_primary;
    let proven = if reports().any(|(_, _, own)| runs_with(own)) { wanted.clone() } else { kept.proven };
    Choice { in_use: wanted, proposal, proven, ..Choice::default() }
}

fn has_image(snapshot: &Snapshot, ordinal: Ordinal) -> bool {
    snapshot.pod(ordinal).zip(template::pod_settings(snapshot)).is_some_and(|(pod, wanted)| {
        let own = pod.spec.as_ref().and_then(template::server_container).and_then(|own| own.image.as_ref());
        // A webhook may have changed the image's name.
        own.is_some_and(|own| template::short_name(own) == template::short_name(&wanted.image))
            || !template::differs(pod, Some(&wanted.hash()))
    })
}

fn refusal(Objection { name, problem }: &Objection) -> Refusal {
    name.as_ref().map_or_else(|| Refusal::invalid("parameters", problem), |name| refuse_parameter(name, problem))
}
