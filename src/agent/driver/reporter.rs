//! Publishes the member's state to the operator and to the other members.

use std::sync::Arc;
use std::time::Duration;

use super::maintenance::Maintenance;
use crate::agent::machine::MemberMachine;
use crate::agent::{Shared, gateways};
use crate::protocol::MemberState;

const LATELY: Duration = Duration::from_secs(5);

pub struct Reporter {
    shared: Arc<Shared>,
    last_change: Duration,
}

impl Reporter {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, last_change: Duration::ZERO }
    }

    pub fn publish(&mut self, machine: &MemberMachine, maintenance: &Maintenance) {
        let state = machine.state(&self.shared.surroundings(machine));
        let (beat, gateways) = (state.beat, gateways::reports(&self.shared, &state));
        let for_operator =
            MemberState { configuration: Some(maintenance.tuner.configuration.clone()), ..state.for_operator() };
        // The child processes write their own parts.
        let has_changed = self.shared.state.send_if_modified(|shown| {
            let archive = shown.archive.clone().filter(|_| maintenance.is_archiving());
            let import = shown.import.clone().filter(|_| maintenance.is_importing());
            let standby = shown.standby.clone().filter(|_| maintenance.is_following());
            let (restore, streams) = (shown.restore.clone(), shown.streams.clone());
            let state = MemberState { archive, import, standby, restore, streams, gateways, ..for_operator };
            std::mem::replace(shown, state) != *shown
        });
        let for_members = MemberState { beat, ..self.shared.state.borrow().clone() };
        self.shared.state_for_members.send_if_modified(|shown| std::mem::replace(shown, for_members) != *shown);
        let from_reader = machine.is_reader();
        self.shared
            .word_to_primary
            .send_if_modified(|said| std::mem::replace(&mut said.from_reader, from_reader) != from_reader);
        if has_changed {
            self.last_change = self.shared.now();
        }
    }

    pub fn has_changed_lately(&self) -> bool {
        self.shared.now() < self.last_change + LATELY
    }
}
