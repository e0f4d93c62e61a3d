//! Shows that the application soak's checks can fail.

use std::collections::BTreeSet;

use chrono::Utc;
use database_operator::protocol::MemberId;

use crate::common::bank::record::Record;
use crate::common::bank::{Bank, Moment};
use crate::common::faults::Fault::*;
use crate::common::refused;
use crate::common::sql::Target;
use crate::common::standing::Standing;

/// Damages a restored copy that equals the record, one table after another. Each comes earlier in the comparison than
/// the one before, so each must be the one that it names.
pub async fn damage_is_noticed(bank: &Bank, copy: &Target, moment: &Moment) {
    refused(bank.compare(copy, &bank.moment()).await, &["differs"]).unwrap();
    for (damage, complaint) in [
        ("INSERT INTO journal SELECT * FROM journal LIMIT 1", "journal differs"),
        ("DELETE FROM receipt_lines WHERE amount < 0", "receipt_lines differs"),
        ("UPDATE receipts SET transfer = (SELECT min(id) FROM transfers)", "receipts differs"),
        ("UPDATE tallies SET done = done + 1 WHERE teller = 0", "tallies differs"),
        ("UPDATE accounts SET balance = balance + 2 * id - 1 WHERE id < 2", "accounts differs"),
        ("DELETE FROM receipts; DELETE FROM transfers WHERE id < 5", "Committed"),
        ("ALTER TABLE journal ADD COLUMN stray INT", "the schema differs"),
    ] {
        copy.run(damage).await.expect(damage);
        refused(bank.compare(copy, moment).await, &[complaint]).expect(damage);
    }
}

#[test]
fn an_unknown_commit_may_go_either_way_but_only_once() {
    let mut record = Record::default();
    let [_abandoned, acknowledged, surfaced, vanished] = [0; 4].map(|teller| record.begin(teller, 0, 1, 1).id);
    let before = Utc::now();
    let sent = record.committing(acknowledged);
    record.acknowledge(acknowledged, sent);
    record.committing(surfaced);
    record.committing(vanished);
    let during = Utc::now();
    assert_eq!(record.doubtful_at(during), [surfaced, vanished]);

    record.settle(&[surfaced].into());
    let certain = |time| record.committed_at(time, &BTreeSet::new()).iter().map(|t| t.id).collect::<Vec<_>>();
    assert_eq!((certain(before), record.doubtful_at(before)), (vec![], vec![]));
    assert_eq!((certain(during), record.doubtful_at(during)), (vec![acknowledged], vec![surfaced]));
    assert_eq!((certain(Utc::now()), record.doubtful_at(Utc::now())), (vec![acknowledged, surfaced], vec![]));
}

#[test]
fn a_fault_excuses_only_the_changes_that_it_calls_for() {
    let standing =
        |epoch, ids: [u64; 3]| Standing { epoch, primary: Some(0), members: (0..).zip(ids.map(MemberId)).collect() };
    let before = standing(1, [1, 2, 3]);
    before.explains(&standing(2, [4, 2, 3]), Some(KillServer)).unwrap();
    for (later, fault, complaint) in [
        (standing(2, [1, 2, 3]), None, "a change of primary"),
        (standing(3, [1, 2, 3]), Some(Switchover), "a change of primary"),
        (standing(1, [1, 2, 4]), None, "a rebuild"),
        (standing(2, [4, 2, 3]), Some(Rollout), "a rebuild"),
        (standing(2, [1, 4, 3]), Some(KillServer), "a rebuild"),
    ] {
        refused(before.explains(&later, fault), &[complaint]).unwrap();
    }
}
