//! Keeps track of the server's configuration: what it has taken up, and its verdict on the proposed parameters.

use futures::FutureExt;

use crate::engine::{self, Configure, Tuned, Tuning};
use crate::protocol::{Configuration, Objection, ParameterVerdict, Parameters, digest, networks_digest};
use crate::util::Task;

/// One start may fail by chance.
const STARTS_BLAMED: u32 = 2;

pub struct Tuner {
    pub configuration: Configuration,
    proposal: Option<Parameters>,
    check: Option<Task<engine::Result<Option<Objection>>>>,
    /// What the server was last given, while it runs.
    given: Option<Tuning>,
    failed_starts: u32,
}

impl Tuner {
    /// A server passed the `stored` parameters before they were assigned. Saying so again keeps them in use.
    pub fn new(stored: Option<&Parameters>, certificates: String) -> Self {
        let verdict = stored.map(|parameters| ParameterVerdict { of: digest(parameters), objection: None });
        let configuration = Configuration { verdict, certificates, ..Configuration::default() };
        Self { configuration, proposal: None, check: None, given: None, failed_starts: 0 }
    }

    /// Has the server check a new proposal, and takes in the verdict once it is there.
    pub fn judge(&mut self, server: &impl Configure, proposal: Option<Parameters>, tuning: &Tuning) {
        if proposal != self.proposal {
            // Whoever proposes them again gets a new try.
            self.configuration.verdict.take_if(|verdict| verdict.objection.is_some());
            let known = self.configuration.verdict.as_ref().map(|verdict| &verdict.of);
            let unknown = proposal.clone().filter(|parameters| Some(&digest(parameters)) != known);
            self.check = unknown.map(|parameters| Task::spawn(server.check(Tuning { parameters, ..tuning.clone() })));
            self.proposal = proposal;
        }
        let Some(checked) = self.check.as_mut().and_then(|task| task.outcome().now_or_never()) else { return };
        self.check = None;
        let unchecked = |error| Some(Objection { name: None, problem: format!("they can't be checked: {error}") });
        self.give_verdict(checked.unwrap_or_else(unchecked));
    }

    fn give_verdict(&mut self, objection: Option<Objection>) {
        if let Some(objection) = &objection {
            tracing::warn!(name = objection.name, "the proposed parameters are refused: {}", objection.problem);
        }
        self.configuration.verdict =
            self.proposal.as_ref().map(|proposal| ParameterVerdict { of: digest(proposal), objection });
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    /// Whether the server has yet to be given these settings, and the last try didn't fail.
    pub fn is_behind(&self, tuning: &Tuning) -> bool {
        self.given.as_ref() != Some(tuning) && self.configuration.problem.is_none()
    }

    pub fn tuned(&mut self, tuning: Tuning, outcome: Tuned) {
        self.failed_starts = 0;
        match outcome {
            Tuned::Refused(objection) if self.proposal.as_ref() == Some(&tuning.parameters) => {
                self.configuration.parameters = None;
                self.give_verdict(Some(objection));
            }
            // If another member runs with them, this one will once it has restarted.
            outcome => {
                self.configuration.parameters = Some(digest(&tuning.parameters));
                self.configuration.needs_restart = matches!(outcome, Tuned::NeedsRestart | Tuned::Refused(_));
                self.configuration.awaits_primary = outcome == Tuned::AwaitsPrimary;
                self.configuration.room_for_readers |= tuning.room_for_readers && !self.configuration.needs_restart;
            }
        }
        self.configuration.requires_tls = tuning.requires_tls;
        self.configuration.has_streams = tuning.has_streams;
        self.configuration.libraries = Some(tuning.libraries.clone());
        self.configuration.networks = networks_digest(&tuning.networks);
        self.given = Some(tuning);
    }

    pub fn server_gone(&mut self) {
        (self.given, self.configuration.parameters, self.configuration.needs_restart) = (None, None, false);
    }

    /// The server ended before it had answered. If its parameters have yet to be proven, they are blamed.
    pub fn start_failed(&mut self, parameters: &Parameters, error: &engine::Error) {
        self.failed_starts = if self.proposal.as_ref() == Some(parameters) { self.failed_starts + 1 } else { 0 };
        if self.failed_starts >= STARTS_BLAMED {
            self.check = None;
            let problem = format!("the server doesn't start with them; correct the last change: {error}");
            self.give_verdict(Some(Objection { name: None, problem }));
        }
    }
}
