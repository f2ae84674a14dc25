"""Tests of the arena's arithmetic. Run: python -m pytest benchmarks/arena"""

import keys
import pytest
from report import failures, key_rows, summary_rows
from scores import combine, score

SITE = {"name": "site", "items": 2, "ideal_seconds": 5}


@pytest.fixture
def run(tmp_path):
    def scored(items, seconds=10, status="ok", leaks=(), scenario=SITE):
        (tmp_path / "server.out").write_text(f"100 403 /item/0\n{99 + seconds} 200 /item/1 1\n")
        (tmp_path / "feed.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in items))
        return {"status": status, "leaks": leaks, **score(scenario, tmp_path)}

    return scored


def test_speed_and_refusals_come_from_the_log(run):
    scored = run([0, 1])
    assert (scored["seconds"], scored["speed"], scored["refused_share"]) == (10, 0.5, 0.5)


def test_a_crawl_that_lost_pages_counts_as_zero_within_its_kind_of_site(run):
    results = [
        combine(SITE, "stock", [run([0, 1]), run([0])]),
        combine(SITE | {"counters": True}, "stock", [run([0], 20, "timeout")]),
    ]
    rows = [(row["sites"], row["mean speed"], row["at best"]) for row in summary_rows(results)]
    assert rows == [("state limits", "0.00", "0.25"), ("state none", "0.25", "0.25")]


@pytest.mark.parametrize(
    "fault",
    [
        {"items": [0]},
        {"items": [0, 1, 1]},
        {"items": [0, 1], "status": "timeout"},
        {"items": [0, 1], "status": "crashed"},
        {"items": [0, 1], "leaks": ["client.err"]},
    ],
)
def test_only_a_fault_of_the_addon_fails_the_benchmark(run, fault):
    runs = [run([0, 1]), run(**fault), run([0, 1])]
    assert failures([combine(SITE, "addon", runs)])
    assert not failures([combine(SITE, "crawlee", runs), combine(SITE, "addon", runs[:1])])


def test_a_server_that_did_not_start_fails_it_for_any_client(run):
    assert failures([combine(SITE, "crawlee", [run([], status="no-server")])])


def test_keys_are_compared_by_items_per_second(run):
    one, four = SITE | {"keys": 1}, SITE | {"keys": 4, "items": 8}
    results = [
        combine(one, "addon", [run(range(2), 19, scenario=one)]),
        combine(four, "addon", [run(range(8), 20, scenario=four)]),
    ]
    assert [row["over one key"] for row in key_rows(results)] == ["1.00", "3.80"]


def test_a_key_is_found_in_any_file(tmp_path):
    (tmp_path / "job").mkdir()
    with keys.watch([keys.key(0)], tmp_path) as found:
        (tmp_path / "job/queue").write_bytes(b"\xff" + keys.key(0).encode())
        (tmp_path / "log").write_text(keys.key(1))
    assert found == {"job/queue"}
