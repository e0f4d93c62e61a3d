//! The bank's tables, what a transfer does to them, and so what they must hold.

use database_operator::api::Engine;

use super::record::Transfer;
use super::table::Table;

pub const ACCOUNTS: usize = 100;
pub const TELLERS: usize = 3;
const OPENING_BALANCE: i64 = 1000;
/// No transfer changes the sum of the balances.
pub const TOTAL: i64 = ACCOUNTS as i64 * OPENING_BALANCE;

/// What migrations have made of the schema.
#[derive(Clone, Default)]
pub struct Shape {
    /// After migration N, `accounts` has the column `extra_N`, whose value is N.
    pub migrations: u32,
    /// Tables that no transfer touches.
    pub others: Vec<Table>,
}

/// `journal` and `tallies` have no key, and `journal` has many equal rows. MySQL doesn't log the rows that a cascade
/// deletes, so each replica and each replay must do that to `receipt_lines` itself.
pub fn creation() -> Vec<String> {
    let tables = [
        "accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL, extra_0 INT NOT NULL DEFAULT 0)",
        "transfers (id INT PRIMARY KEY, payer INT NOT NULL, payee INT NOT NULL, amount INT NOT NULL, \
         FOREIGN KEY (payer) REFERENCES accounts (id), FOREIGN KEY (payee) REFERENCES accounts (id))",
        "receipts (teller INT PRIMARY KEY, transfer INT NOT NULL, FOREIGN KEY (transfer) REFERENCES transfers (id))",
        "receipt_lines (teller INT, account INT, amount INT NOT NULL, PRIMARY KEY (teller, account), \
         FOREIGN KEY (teller) REFERENCES receipts (teller) ON DELETE CASCADE)",
        "journal (account INT NOT NULL, amount INT NOT NULL)",
        "tallies (teller INT NOT NULL, done INT NOT NULL)",
    ];
    let rows = |count, value| (0..count).map(|id| format!("({id}, {value})")).collect::<Vec<_>>().join(", ");
    let rest = [
        "CREATE INDEX by_amount_0 ON transfers (amount, payee)".into(),
        format!("INSERT INTO accounts (id, balance) VALUES {}", rows(ACCOUNTS, OPENING_BALANCE)),
        format!("INSERT INTO tallies VALUES {}", rows(TELLERS, 0)),
    ];
    tables.iter().map(|table| format!("CREATE TABLE {table}")).chain(rest).collect()
}

/// All of a transfer but its `COMMIT`.
///
/// It locks its teller's tally first, so a teller's transfers commit in the order of their ids, even after one whose
/// outcome is unknown. It locks the lower account first, so tellers don't deadlock.
pub fn statements(transfer: Transfer) -> String {
    let Transfer { id, teller, payer, payee, amount } = transfer;
    let mut changes = [(payer, -amount), (payee, amount)];
    changes.sort();
    let [first, second] = changes
        .map(|(account, change)| format!("UPDATE accounts SET balance = balance + {change} WHERE id = {account}"));
    format!(
        "BEGIN; UPDATE tallies SET done = done + 1 WHERE teller = {teller}; {first}; {second}; \
         INSERT INTO transfers VALUES ({id}, {payer}, {payee}, {amount}); \
         INSERT INTO journal VALUES ({payer}, -{amount}), ({payee}, {amount}); \
         DELETE FROM receipts WHERE teller = {teller}; INSERT INTO receipts VALUES ({teller}, {id}); \
         INSERT INTO receipt_lines VALUES ({teller}, {payer}, -{amount}), ({teller}, {payee}, {amount})"
    )
}

/// Every table, as it is after exactly these transfers.
pub fn expected(transfers: &[Transfer], shape: &Shape) -> Vec<Table> {
    let (mut balances, mut tallies, mut latest) = ([OPENING_BALANCE; ACCOUNTS], [0; TELLERS], [None; TELLERS]);
    for transfer in transfers {
        balances[transfer.payer] -= transfer.amount;
        balances[transfer.payee] += transfer.amount;
        tallies[transfer.teller] += 1;
        latest[transfer.teller] = Some(transfer);
    }
    let (latest, extra) = (latest.into_iter().flatten(), shape.migrations);
    let entries = |t: &Transfer| [format!("{}|-{}", t.payer, t.amount), format!("{}|{}", t.payee, t.amount)];
    let lines = |t: &Transfer| entries(t).map(|entry| format!("{}|{entry}", t.teller));
    let own = [
        Table::of(
            "transfers",
            "id, payer, payee, amount",
            transfers.iter().map(|t| format!("{}|{}|{}|{}", t.id, t.payer, t.payee, t.amount)),
        ),
        Table::of(
            "accounts",
            &format!("id, balance, extra_{extra}"),
            balances.iter().enumerate().map(|(id, balance)| format!("{id}|{balance}|{extra}")),
        ),
        Table::of("tallies", "teller, done", tallies.iter().enumerate().map(|(id, done)| format!("{id}|{done}"))),
        Table::of("receipts", "teller, transfer", latest.clone().map(|t| format!("{}|{}", t.teller, t.id))),
        Table::of("receipt_lines", "teller, account, amount", latest.flat_map(lines)),
        Table::of("journal", "account, amount", transfers.iter().flat_map(entries)),
    ];
    own.into_iter().chain(shape.others.iter().cloned()).collect()
}

/// What `catalog_query` must give.
pub fn expected_catalog(tables: &[Table], shape: &Shape) -> Vec<String> {
    let columns = tables.iter().flat_map(|t| t.columns.split(", ").map(|column| format!("{}.{column}", t.name)));
    columns.chain([format!("by_amount_{}", shape.migrations)]).collect()
}

/// Lists every column as TABLE.COLUMN, and the indexes that migrations make.
pub fn catalog_query(engine: Engine) -> String {
    let (schema, indexes) = match engine {
        Engine::Postgresql => ("public", "indexname FROM pg_indexes WHERE indexname"),
        Engine::Mysql => {
            ("app", "DISTINCT index_name FROM information_schema.statistics WHERE table_schema = 'app' AND index_name")
        }
    };
    format!(
        "SELECT concat(table_name, '.', column_name) FROM information_schema.columns WHERE table_schema = '{schema}'; \
         SELECT {indexes} LIKE 'by_amount%'"
    )
}
