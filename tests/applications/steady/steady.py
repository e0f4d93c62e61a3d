"""One session of a real driver that never connects again: steady.py DRIVER, with DATABASE_URL.

It sets state once, and then checks that state in transaction after transaction until its input ends. It prints how
many it committed. Any error ends it.
"""

import asyncio
import os
import select
import sys
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

URL = os.environ["DATABASE_URL"]


def turns() -> Iterator[int]:
    count = 0
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        yield count
        count += 1
    print(count)


def with_psycopg() -> None:
    import psycopg

    with psycopg.connect(URL, autocommit=True, prepare_threshold=0, channel_binding="require") as connection:
        connection.execute("SELECT set_config(%s, %s, false)", ["app.tenant", "psycopg"])
        for turn in turns():
            if turn % 3:
                with connection.pipeline(), connection.transaction():
                    connection.execute("INSERT INTO steady VALUES (current_setting('app.tenant'), %s)", [turn])
                    connection.execute(f"SELECT {turn % 150}")
            else:
                with connection.cursor().copy("COPY steady FROM STDIN") as copy:
                    copy.write_row(["psycopg", turn])


async def with_asyncpg() -> None:
    import asyncpg

    connection = await asyncpg.connect(URL)
    await connection.execute("SET app.tenant = 'asyncpg'")
    insert = await connection.prepare("INSERT INTO steady VALUES (current_setting('app.tenant'), $1) RETURNING turn")
    for turn in turns():
        async with connection.transaction():
            assert await insert.fetchval(turn) == turn


def with_django() -> None:
    import dj_database_url
    import django
    from django.conf import settings
    from django.db import connection, transaction

    settings.configure(DATABASES={"default": dj_database_url.parse(URL, conn_max_age=None)}, TIME_ZONE="Asia/Tokyo")
    django.setup()
    for turn in turns():
        with transaction.atomic(), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("INSERT INTO steady VALUES ('django', %s)", [turn])


def with_pymysql() -> None:
    import pymysql

    url = urlsplit(URL)
    connection = pymysql.connect(host=url.hostname, user=url.username, password=unquote(url.password), database="app")
    connection.query("SET @tenant = 'pymysql'")
    for turn in turns():
        connection.cursor().execute("INSERT INTO steady VALUES (@tenant, %s)", [turn])
        connection.commit()


run = globals()[f"with_{sys.argv[1]}"]()
if run:
    asyncio.run(run)
