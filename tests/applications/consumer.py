"""Reads a change stream as an application would, through any number of broken connections.

Takes the keys of the stream's Secret as JSON on its input, with a list of `hosts`. Prints "ready" once it is
connected, and then the table and the first column of each inserted row.
"""

import itertools
import json
import struct
import sys
import time


def read_postgresql(secret, host, _state):
    import psycopg2.extras

    connection = psycopg2.connect(
        host=host, port=secret["port"], user=secret["username"], password=secret["password"], dbname=secret["database"],
        sslmode="require", connect_timeout=2, tcp_user_timeout=5000, connection_factory=psycopg2.extras.LogicalReplicationConnection,
    )
    cursor, tables = connection.cursor(), {}
    options = {"proto_version": "1", "publication_names": secret["publication"]}
    cursor.start_replication(secret["slot"], options=options, status_interval=1)
    print("ready", flush=True)

    def take(message):
        data = message.payload
        if data[:1] == b"R":
            tables[data[1:5]] = data[5:].split(b"\0")[1].decode()
        elif data[:1] == b"I" and data[8:9] == b"t":
            (length,) = struct.unpack(">I", data[9:13])
            print(tables[data[1:5]], data[13 : 13 + length].decode(), flush=True)
        elif data[:1] == b"C":
            cursor.send_feedback(flush_lsn=message.data_start)

    try:
        cursor.consume_stream(take)
    finally:
        connection.close()


def read_mysql(secret, host, state):
    import pymysql
    from pymysqlreplication import BinLogStreamReader
    from pymysqlreplication.event import GtidEvent, XidEvent
    from pymysqlreplication.gtid import Gtid, GtidSet
    from pymysqlreplication.row_event import WriteRowsEvent

    settings = {"host": host, "port": int(secret["port"]), "user": secret["username"], "password": secret["password"],
                "ssl": {"check_hostname": False}, "connect_timeout": 2, "read_timeout": 5}
    if "position" not in state:
        with pymysql.connect(**settings) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT @@global.gtid_executed")
            state["position"] = GtidSet(cursor.fetchone()[0])
    stream = BinLogStreamReader(settings, server_id=4242, blocking=True, auto_position=str(state["position"]), enable_logging=False,
                                only_events=[GtidEvent, XidEvent, WriteRowsEvent], only_schemas=[secret["database"]])
    try:
        for number, event in enumerate(stream):
            if number == 0:
                print("ready", flush=True)
            if isinstance(event, GtidEvent):
                gtid = Gtid(event.gtid)
            elif isinstance(event, WriteRowsEvent):
                for row in event.rows:
                    print(event.table, next(iter(row["values"].values())), flush=True)
            elif gtid not in state["position"]:
                state["position"].merge_gtid(gtid)
    finally:
        stream.close()


def main():
    secret, state = json.load(sys.stdin), {}
    read = read_mysql if secret["type"] == "mysql" else read_postgresql
    for host in itertools.cycle(secret["hosts"]):
        try:
            read(secret, host, state)
        except Exception as error:  # noqa: BLE001
            print("error", str(error).replace("\n", " "), flush=True)
            time.sleep(0.2)


main()
