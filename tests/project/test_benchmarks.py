"""The harness runs at its tiny size, the peers agree with us, and its claims follow its rules."""

import math

import pytest

from benchmarks import plan, publish, runner, tables, targets
from benchmarks.cases import CASES
from benchmarks.contenders import OURS
from benchmarks.results import Results

from .processes import ROOT, python, skip_without


def tiny_run(folder, *arguments):
    """The records of a run in which every answer was near its reference."""
    path = folder / "results.json"
    python("-m", "benchmarks", "--tiny", "--backend", "cpu", "--output", path, *arguments, cwd=ROOT)
    results = Results.load(path)
    if missing := [record["reason"] for record in results.records if record["status"] == "missing"]:
        pytest.skip(missing[0])
    assert {record["status"] for record in results.records} == {"ok"}
    return results


def test_our_side_of_every_workload(tmp_path):
    results = tiny_run(tmp_path, "--peers")
    minor = {"network-fixed", "binding-3000", "ignition-textbook-cold"}
    minor |= {name for name in CASES if name.startswith("sbml-")}  # They need the user's files.
    assert {record["case"] for record in results.records} == set(CASES) - minor
    assert results.machine["cores"] >= 1 and "numpy" in results.versions
    assert {"ball", "gpu-code", "mpi"} <= {row[0] for row in targets.evaluate(results)}


@pytest.mark.parametrize(
    ("peers", "workloads"),
    [
        (["diffrax", "jax", "arrays", "fma"], ["lorenz-fixed"]),
        (["torchode", "torchdiffeq", "heyoka", "scipy"], ["lorenz-adaptive"]),
        (["numba", "torch"], ["linear-sde", "hm-lstm"]),
        (["jax", "arrays", "numba", "fma"], ["arrays"]),
        (["cantera", "roadrunner"], ["stiff"]),
        (["optimistix", "roadrunner"], ["studies"]),
    ],
    ids=lambda names: names[0],
)
def test_the_peers_agree_with_the_references_that_we_agree_with(peers, workloads, tmp_path):
    results = tiny_run(tmp_path, "--peers-only", "--peers", *peers, "--workload", *workloads)
    assert {record["contender"] for record in results.records} == set(peers)
    assert all("error" in record for record in results.records if record["contender"] != "fma")


def test_a_peer_that_is_missing_or_slow_is_listed(tmp_path, monkeypatch):
    (tmp_path / "heyoka.py").write_text("import no_such_library")
    (tmp_path / "torchode.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for peer, limit, status in [("heyoka", 300, "missing"), ("torchode", 0.5, "timed out")]:
        tasks = plan.tasks(["lorenz-adaptive"], "cpu", [peer], "tiny")
        (outcome,) = runner.run(tasks, "cpu", limit)
        assert outcome["status"] == status
        assert status in tables.absence_table(made_up(outcome))


def test_without_cantera_the_ignition_cases_are_missing(tmp_path, monkeypatch):
    (tmp_path / "cantera.py").write_text("import no_such_library")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    tasks = plan.tasks(["ignition-hydrogen"], "cpu", [OURS, "cantera"], "tiny")
    assert [outcome["status"] for outcome in runner.run(tasks, "cpu", 300)] == ["missing"] * 2


def test_a_run_that_is_out_of_time_lists_what_it_skips():
    tasks = plan.tasks(["lorenz-adaptive"], "cpu", ["numba", "scipy"])
    outcomes = list(runner.run(tasks, "cpu", limit=300, budget=0.05))
    assert [outcome["status"] for outcome in outcomes] == ["skipped"] * len(tasks)


def test_the_counts_are_reported_beside_their_targets():
    tasks = plan.tasks(["gpu-code"], "cpu", ["gpu-code"])
    tasks = [task for task in tasks if "counted" in task["variant"]]
    assert [task["case"] for task in tasks] == list(plan.COUNTED)
    small = tasks[0] | {"variant": {"counted": 64}}
    (counts,) = runner.run([small], "cpu", 300)
    assert counts["uploaded_bytes"] >= 64 * 4 and counts["downloaded_bytes"] >= 64 * 12
    assert counts["sectors"] >= counts["least_sectors"] >= 64 * 12 / 32
    assert "100% busy lanes" in tables.progress_line(counts)

    figures = {"sectors": 30, "least_sectors": 24, "steps": 240, "warp_steps": 10}
    named = [counts | figures | {"case": c, "variant": v} for c, v in plan.COUNTED.items()]
    rows = [row[2:5] for row in targets.evaluate(made_up(*named))]
    assert rows == [("≤ 1.5×", "1.25×", "met")] * 2 + [("≥ 80%", "75%", "MISSED")]
    assert "They are not times" in tables.code_table(made_up(*named))


def record(contender, seconds, error, n=1000, source="a", **variant):
    names = {"case": "lorenz-adaptive", "contender": contender, "variant": variant, "n": n}
    figures = {"seconds": seconds, "first_seconds": 9.0, "error": error}
    return names | figures | {"status": "ok", "source": source, "date": "2000-01-01"}


def made_up(*records, device="Abacus"):
    return Results({"backend": "cpu", "device": device}, records=list(records))


def test_rounds_keep_the_least_time_and_any_fault():
    def outcome(*rounds):
        made = [
            record(OURS, s, 0) | {"status": status, "import_seconds": 1} for status, s in rounds
        ]
        *_, last, other = runner.least_so_far(
            [*made, record(OURS, 7, 0, n=5) | {"status": "missing"}]
        )
        assert other["seconds"] == 7
        return last["status"], last["seconds"]

    assert outcome(("ok", 3), ("ok", 2), ("timed out", 1), ("ok", 4)) == ("ok", 2)
    assert outcome(("timed out", 1), ("ok", 4)) == ("ok", 4)
    assert outcome(("ok", 3), ("wrong", 2), ("ok", 1)) == ("wrong", 2)


def test_a_speedup_is_claimed_only_at_the_peers_error():
    ours = [
        record(OURS, 0.1, 3e-8),
        record(OURS, 0.2, 2e-8, method="Tsit5", rtol=3e-9),
        record(OURS, 0.05, 1e-9, method="Vern7", rtol=1e-8),
        record(OURS, 0.01, 1e-6, method="Vern7", rtol=1e-6),
    ]

    def speedup(peer, **how):
        return targets.speedup(made_up(*ours, peer), "lorenz-adaptive", "diffrax", **how)

    assert speedup(record("diffrax", 8.0, 1e-8))[0] == pytest.approx(40)
    assert speedup(record("diffrax", 8.0, 1e-8), best_method=True)[0] == pytest.approx(160)
    assert math.isnan(speedup(record("diffrax", 8.0, 1e-12), best_method=True)[0])
    scaled, note = speedup(record("diffrax", 0.8, 1e-8, n=100))
    assert scaled == pytest.approx(40) and "scaled from N=100" in note


def test_misses_and_losses_are_shown():
    results = made_up(record(OURS, 1.0, 1e-8), record("numba", 0.5, 1e-8))
    ((*_, goal, measured, verdict, _),) = targets.evaluate(results)
    assert (goal, measured, verdict) == ("≥ 5×", "0.5×", "MISSED")
    assert "0.5× (we lose)" in tables.peer_table(results)


def test_an_array_model_meets_its_targets_only_at_their_sizes():
    def timed(case, contender, seconds, **variant):
        return record(contender, seconds, 1e-6, **variant) | {"case": case, "states": 100}

    results = made_up(
        timed("gray-scott", OURS, 1.0),
        timed("gray-scott", "jax", 1.5),
        timed("gray-scott", OURS, 0.01, model_size=6),
        timed("gray-scott", "jax", 0.04, model_size=6),
        timed("gray-scott-cold", OURS, 9.0, model_size=6),
        timed("gray-scott-cold", OURS, 9.0, model_size=152),
    )
    rows = [row[2:5] for row in targets.evaluate(results)]
    assert rows == [("≥ 2×", "1.5×", "MISSED"), ("≤ 6 s", "9 s", "MISSED")]
    assert all(lead in tables.peer_table(results) for lead in ("| 1.5×", "| 4×"))


def test_the_stiff_targets_follow_from_their_cases():
    def timed(case, contender, seconds, error=1e-6, **rest):
        return record(contender, seconds, error, **rest) | {"case": case, "states": 54}

    results = made_up(
        timed("ignition-methane", OURS, 2.0, 1e-8),
        timed("ignition-methane", OURS, 1.0, method="Rodas5P", rtol=1e-4),
        timed("ignition-methane", "cantera", 0.6, n=100),
        timed("ignition-methane", "cantera", 0.5, n=100, sparse=True),
        timed("ignition-textbook", OURS, 5.0),
        timed("ignition-methane-cold", OURS, 9.0),
    )
    assert [row[2:5] for row in targets.evaluate(results)] == [
        ("≥ 4×", "5×", "met"),
        ("≤ 2×", "2.5×", "MISSED"),
        ("≤ 6 s", "9 s", "MISSED"),
    ]


def test_the_targets_of_studies_jumps_and_delays_follow_from_their_cases():
    def timed(case, contender, seconds, error=1e-7, megabytes=100, **rest):
        figures = {"case": case, "peak_bytes": megabytes * 1e6}
        return record(contender, seconds, error, **rest) | figures

    results = made_up(
        timed("likelihood", OURS, 1.0, mode="Sum"),
        timed("likelihood", OURS, 1.0, mode="Sum", times=plan.SUM_TIMES[0]),
        timed("likelihood", OURS, 9.0, megabytes=150, mode="Sum", times=plan.SUM_TIMES[1]),
        timed("likelihood", OURS, 2.0, mode="t_eval"),
        timed("vilar", OURS, 1.0, 0.02),
        timed("vilar", "rebop", 1.2, 0.001, n=100),
        timed("mackey-glass", OURS, 0.1, method="Vern7", rtol=1e-7),
        timed("mackey-glass", OURS, 0.01, 1e-5, method="Vern7", rtol=1e-6),
        timed("mackey-glass", "jitcdde", 4.0),
    )
    assert [row[2:5] for row in targets.evaluate(results)] == [
        ("≤ 1×", "0.5×", "met"),
        ("≤ 1.1×", "1.5×", "MISSED"),
        ("≥ 10×", "12×", "met"),
        ("≥ 50×", "40×", "MISSED"),
    ]


def test_partial_runs_merge_but_never_mix_versions_or_machines(tmp_path):
    peer, ladder = record("diffrax", 8.0, 1e-8), record(OURS, 0.01, 1e-8, rtol=1e-7)
    made_up(peer, ladder, record(OURS, 0.1, 1e-8)).save(tmp_path / "run.json")
    results = Results.load(tmp_path / "run.json")
    again, newer = record(OURS, 0.2, 1e-8), record(OURS, 0.3, 1e-8, source="b")
    results.merge(made_up(again))
    assert results.records == [peer, ladder, again]
    results.merge(made_up(newer))
    assert results.records == [peer, newer]
    with pytest.raises(ValueError, match="cannot join"):
        results.merge(made_up(device="Slide rule"))


def test_the_performance_page_follows_from_the_committed_results(tmp_path):
    skip_without("matplotlib")
    from benchmarks import plots

    def draw(results, folder):
        drawn = plots.save(results, tmp_path)
        assert all((folder / path.name).exists() for path in drawn.values())
        return {caption: folder / path.name for caption, path in drawn.items()}

    assert publish.page(draw) == publish.PAGE.read_text(encoding="utf-8")
