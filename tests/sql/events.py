"""Seeded events, a query for each kind of window, and DuckDB's answers to the same questions."""

import random
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import duckdb

from lab import Json

EPOCH = datetime(2026, 1, 1)
REGIONS = [{"country": "de", "region": "eu"}, {"country": "fr", "region": "eu"}, {"country": "jp", "region": "asia"}]
SECONDS = "INTERVAL '{}' SECOND".format
BUCKET = "time_bucket(INTERVAL '10' SECOND, t)"
TUMBLE = f"tumble(t, {SECONDS(10)})"

# Tristream's query, on the streams {events} and {regions}, and DuckDB's, in plain SQL.
QUERIES = {
    "filter": (
        "SELECT id, upper(person) AS who, price * 2 AS twice FROM {events} WHERE country = 'de' AND price > 20",
        "SELECT id, upper(person), price * 2 FROM events WHERE country = 'de' AND price > 20",
    ),
    "tumbling": (
        (
            "SELECT window_start, window_end, country, count(*) AS n, sum(price) AS total, avg(price) AS mean, "
            f"min(person) AS least, count(DISTINCT person) AS people FROM {{events}} GROUP BY {TUMBLE}, country"
        ),
        (
            f"SELECT {BUCKET} AS w, w + {SECONDS(10)}, country, count(*), sum(price), avg(price), min(person), "
            "count(DISTINCT person) FROM events GROUP BY ALL"
        ),
    ),
    "hopping": (
        (
            "SELECT window_start, person, count(*) AS n, max(price) AS most FROM {events} "
            f"GROUP BY hop(t, {SECONDS(10)}, {SECONDS(30)}), person HAVING count(*) > 1"
        ),
        (
            f"SELECT {BUCKET} - k * {SECONDS(10)}, person, count(*), max(price) FROM events, range(3) AS r(k) "
            "GROUP BY ALL HAVING count(*) > 1"
        ),
    ),
    "session": (
        (
            "SELECT window_start, window_end, person, count(*) AS n, sum(price) AS total FROM {events} "
            f"GROUP BY person, session(t, {SECONDS(3)})"
        ),
        f"""WITH gaps AS (SELECT *, (t >= lag(t) OVER (PARTITION BY person ORDER BY t) + {SECONDS(3)})::INT AS gap FROM events),
            numbered AS (SELECT *, coalesce(sum(gap) OVER (PARTITION BY person ORDER BY t), 0) AS s FROM gaps)
            SELECT min(t), max(t) + {SECONDS(3)}, person, count(*), sum(price) FROM numbered GROUP BY person, s""",
    ),
    "stagger": (
        f"SELECT window_start, person, count(*) AS n FROM {{events}} GROUP BY person, stagger(t, {SECONDS(7)})",
        f"""WITH RECURSIVE starts(person, s) AS (SELECT person, min(t) FROM events GROUP BY person UNION ALL
              SELECT person, min(t) FROM starts JOIN events USING (person) WHERE t >= s + {SECONDS(7)} GROUP BY person)
            SELECT s, person, count(*) FROM starts JOIN events USING (person)
            WHERE t >= s AND t < s + {SECONDS(7)} GROUP BY ALL""",
    ),
    "sliding": (
        (
            "SELECT id, sum(price) OVER w AS total, count(*) OVER w AS n FROM {events} "
            f"WINDOW w AS (PARTITION BY person ORDER BY t RANGE {SECONDS(8)} PRECEDING)"
        ),
        (
            "SELECT id, sum(price) OVER w, count(*) OVER w FROM events "
            f"WINDOW w AS (PARTITION BY person ORDER BY t RANGE {SECONDS(8)} PRECEDING)"
        ),
    ),
    "top": (
        (
            "SELECT * FROM (SELECT window_start, person, count(*) AS n, "
            "row_number() OVER (PARTITION BY window_start ORDER BY count(*) DESC, person) AS place "
            f"FROM {{events}} GROUP BY {TUMBLE}, person) WHERE place <= 3"
        ),
        (
            f"SELECT {BUCKET} AS w, person, count(*) AS n, row_number() OVER (PARTITION BY w ORDER BY n DESC, person) AS place "
            "FROM events GROUP BY w, person QUALIFY place <= 3"
        ),
    ),
    "joined": (
        (
            "SELECT window_start, r.region, sum(e.price) AS total FROM {events} e "
            f"LEFT JOIN {{regions}} r ON e.country = r.country GROUP BY {TUMBLE}, r.region"
        ),
        f"SELECT {BUCKET}, region, sum(price) FROM events LEFT JOIN regions USING (country) GROUP BY ALL",
    ),
}


def at(seconds: float) -> str:
    return (EPOCH + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def events(seed: int, count: int) -> list[Json]:
    """Ten a second, and out of order by up to 4 s."""
    draw = random.Random(seed)
    return [
        {
            "id": number,
            "person": f"p{draw.randrange(20)}",
            "country": draw.choice(["de", "fr", "jp", "us", None]),
            "price": draw.randrange(400) / 4,
            "t": at(number / 10 + draw.randrange(400) / 100),
        }
        for number in range(count)
    ]


def closers() -> list[Json]:
    """So many that every shard gets one, and so late that all earlier windows close."""
    return [{"id": -1, "person": "end", "country": None, "price": 0, "t": at(1e6)}] * 400


def answers(query: str, given: list[Json]) -> Counter[tuple[object, ...]]:
    with duckdb.connect(config={"autoinstall_known_extensions": False, "enable_external_access": False}) as database:
        for table, rows, shape in [
            (
                "events",
                given,
                {"id": "BIGINT", "person": "TEXT", "country": "TEXT", "price": "DOUBLE", "t": "TIMESTAMP"},
            ),
            ("regions", REGIONS, {"country": "TEXT", "region": "TEXT"}),
        ]:
            columns = ", ".join(f"unnest(${name}::{kind}[]) AS {name}" for name, kind in shape.items())
            database.execute(
                f"CREATE TABLE {table} AS SELECT {columns}", {it: [row[it] for row in rows] for it in shape}
            )
        return tally(database.execute(query).fetchall())


def tally(rows: Iterable[Iterable[Any]]) -> Counter[tuple[object, ...]]:
    def plain(value: object) -> object:
        if isinstance(value, str) and value.startswith(("2025-", "2026-")):
            return datetime.fromisoformat(value)
        return round(value, 9) if isinstance(value, float) else value

    return Counter(tuple(map(plain, row)) for row in rows)
