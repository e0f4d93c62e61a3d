// As steady.py, for pg and mysql2.
const driver = process.argv[2];
let isOver = false;
process.stdin.on("end", () => (isOver = true)).resume();

async function connect() {
  if (driver === "mysql2") {
    const connection = await require("mysql2/promise").createConnection(process.env.DATABASE_URL);
    await connection.query("SET @tenant = 'mysql2'");
    return [connection, (turn) => connection.execute("INSERT INTO steady VALUES (@tenant, ?)", [turn])];
  }
  const client = new (require("pg").Client)(process.env.DATABASE_URL);
  await client.connect();
  await client.query("SET app.tenant = 'pg'");
  const text = "INSERT INTO steady VALUES (current_setting('app.tenant'), $1)";
  return [client, (turn) => client.query({ name: "insert", text, values: [turn] })];
}

connect().then(async ([connection, insert]) => {
  let turn = 0;
  for (; !isOver; turn++) {
    await connection.query("BEGIN");
    await insert(turn);
    await connection.query("COMMIT");
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  console.log(turn);
  await connection.end();
});
