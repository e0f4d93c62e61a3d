// A Knex project, on PostgreSQL with graphile-worker. `migrate` installs it, and `work` takes an order and counts them.
const fs = require('fs');
const secret = (key) => fs.readFileSync(`${process.env.SECRET}/${key}`, 'utf8');
const isPostgresql = secret('type') === 'postgresql';
const knex = require('knex')({ client: isPostgresql ? 'pg' : 'mysql2', connection: secret('node-uri') });

const migrations = {
  orders: (db) => db.schema.createTable('orders', (table) => {
    table.increments();
    table.json('details');
    table.enum('state', ['new', 'paid'], { useNative: isPostgresql, enumName: 'state' });
  }),
  lines: (db) => db.schema.createTable('lines', (table) => {
    table.integer('order_id').unsigned().references('orders.id').onDelete('cascade');
    table.string('item');
  }),
  // A dump of a table must have its partitions' rows.
  partition: (db) => isPostgresql ? db.raw(`ALTER TABLE lines RENAME TO all_lines;
    CREATE TABLE lines (LIKE all_lines) PARTITION BY LIST (order_id); ALTER TABLE lines ATTACH PARTITION all_lines DEFAULT`) : Promise.resolve(),
  rename: (db) => db.schema.alterTable('lines', (table) => table.renameColumn('item', 'article')),
};
const migrationSource = {
  getMigrations: async () => Object.keys(migrations),
  getMigrationName: (name) => name,
  getMigration: async (name) => ({ up: migrations[name], down() {} }),
};

async function main(command) {
  if (command === 'migrate') {
    await knex.migrate.latest({ migrationSource });
  } else if (command === 'work') {
    await knex.transaction(async (db) => {
      const insert = db('orders').insert({ details: '{"by": "Zoë"}', state: 'new' });
      const [id] = await (isPostgresql ? insert.returning('id') : insert);
      await db('lines').insert({ order_id: id.id ?? id, article: '🙂' });
    });
    console.log(String((await knex('orders').join('lines', 'id', 'order_id').count({ n: '*' }))[0].n));
  } else {
    const worker = require('graphile-worker');
    const options = { connectionString: secret('node-uri'), logger: new worker.Logger(() => () => {}) };
    await worker.quickAddJob(options, 'greet', {});
    await worker.runOnce({ ...options, taskList: { greet: () => console.log('greeted') } });
  }
}

main(process.argv[2]).finally(() => knex.destroy());
