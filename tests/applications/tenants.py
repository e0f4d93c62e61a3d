"""SQLAlchemy and Alembic, on PostgreSQL with row security. `migrate` installs it, and `work` adds a note and counts them."""

import os
import pathlib
import sys

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

uri = (pathlib.Path(os.environ["SECRET"]) / "uri").read_text()
is_postgresql = uri.startswith("postgresql")
engine = sa.create_engine(uri.replace(":", "+psycopg:" if is_postgresql else "+pymysql:", 1))

with engine.begin() as connection:
    if sys.argv[1] == "migrate":
        op = Operations(MigrationContext.configure(connection))
        op.create_table("notes", sa.Column("id", sa.Integer, primary_key=True), sa.Column("owner", sa.String(20)))
        op.execute("INSERT INTO notes (owner) VALUES ('another')")
        if is_postgresql:
            op.execute("ALTER TABLE notes ENABLE ROW LEVEL SECURITY")
            op.execute("CREATE POLICY own ON notes USING (owner = current_setting('app.tenant'))")
        op.alter_column("notes", "owner", new_column_name="tenant", existing_type=sa.String(20))
        op.create_index("by_tenant", "notes", ["tenant"])
    else:
        if is_postgresql:
            connection.execute(sa.text("SET LOCAL app.tenant = 'mine'"))
        connection.execute(sa.text("INSERT INTO notes (tenant) VALUES ('mine')"))
        print(connection.scalar(sa.text("SELECT count(*) FROM notes" + ("" if is_postgresql else " WHERE tenant = 'mine'"))))
