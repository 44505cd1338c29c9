import csv
from dataclasses import replace

import pytest
import reproduce
from paper import running, tables
from paper.plan import EXPERIMENTS, Run, Study, chosen_runs
from support import QUICK_TRAINING

from geodtm import InputError
from geodtm.config import compose, resolve
from geodtm.tracking.pipeline import Pipeline


def rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


def test_every_run_composes_and_gets_as_many_supervised_frames():
    runs = [run for run in chosen_runs(list(EXPERIMENTS), 1) if run.learnt]
    assert len({run.name for run in runs}) == len(runs) == 19
    for run in runs:
        settings = resolve(Pipeline(compose("pipelines", run.pipeline, run.overrides)).config)
        assert settings["training"]["batch"] * settings["training"]["frames"] == 40
        assert settings["training"]["frames"] > settings["history"]["length"]


def test_runs_can_be_picked_by_name():
    (run,) = chosen_runs(["main"], 3, ["captra_dtm-keyframes-2"])
    assert (run.pipeline, run.overrides, run.seed) == ("captra_dtm", ("history=keyframes",), 2)
    with pytest.raises(InputError, match="six_pack_dtm-0"):
        chosen_runs(["main"], 1, ["six_pack_dtm"])


def test_gains_are_paired_by_seed_and_names_stay_text(tmp_path):
    def result(label, seed, share):
        groups = {group: {"5deg5cm": share} for group in ("overall", "still", "moving")}
        metrics = {**groups, "categories": {"=a_b|c": {"5deg5cm": share}}, "occlusion": {}}
        return running.Result(Run(label, label, seed=seed), metrics, 10, 60.0)

    study = Study(tmp_path, tmp_path, "test", None, ())
    shares = [("captra", 0, 10), ("captra", 1, 20), ("captra", 2, 90), ("captra_dtm", 1, 23), ("captra_dtm", 0, 11)]
    tables.write_tables(study, [result(*share) for share in shares])
    assert rows(study.report / "gains.csv")[1] == ["captra_dtm", *["+2.0 ± 1.4"] * 3, "+1.0, +3.0"]
    assert rows(study.report / "categories.csv")[1][:3] == ["'=a_b|c", "captra", "40.0 ± 43.6"]
    assert r"=a_b\|c" in (study.report / "categories.md").read_text(encoding="utf-8")
    assert r"=a\_b|c & captra & 40.0 $\pm$ 43.6" in (study.report / "categories.tex").read_text(encoding="utf-8")


def test_one_command_trains_scores_reports_and_resumes(tabletop, tmp_path, monkeypatch):
    monkeypatch.setitem(EXPERIMENTS, "main", [Run("hold", "hold"), Run("captra_dtm", "captra_dtm")])
    options = {"overrides": QUICK_TRAINING, "seeds": 1, "jobs": 1}
    reproduce.main(str(tabletop), tmp_path, **options)
    table, weights = rows(tmp_path / "report/main.csv"), tmp_path / "runs/captra_dtm-0/weights.safetensors"
    assert [(row[0], row[-2]) for row in table] == [("Tracker", "Steps"), ("hold", ""), ("captra_dtm", "2")]
    assert all((tmp_path / "report" / name).exists() for name in ("visibility.png", "occlusion.jpg", "main.tex"))
    written = weights.stat().st_mtime_ns
    study = Study(tabletop, tmp_path, "test", None, tuple(QUICK_TRAINING))
    assert not list(running.run_all(study, EXPERIMENTS["main"], 1)) and weights.stat().st_mtime_ns == written
    with pytest.raises(InputError, match="other settings"):
        list(running.run_all(replace(study, overrides=()), EXPERIMENTS["main"], 1))
