import json
import os
from dataclasses import asdict

import pytest

from adaptive_fs.engine import gpus, platforms
from adaptive_fs.engine.platforms import PlatformChoice, choose_platform
from adaptive_fs.errors import InputError


def choose(prepared, **wishes):
    wishes = {"name": None, "workers": None, "threads": None, "cores": 2, "walkers": 8} | wishes
    return choose_platform(prepared, **wishes)


def pretend(monkeypatch, seconds):
    monkeypatch.setattr(platforms, "time_step", lambda _, choice: seconds[choice.name])


def test_the_choice_follows_the_system(prepare, in_vacuum, in_water, monkeypatch):
    monkeypatch.setattr(gpus, "installed_platforms", lambda: ["Reference", "CPU"])
    affinity = getattr(os, "sched_getaffinity", lambda _: None)
    before = affinity(0)
    systems = in_vacuum, prepare(implicit_model="gbn2"), in_water
    choices = [choose(prepared) for prepared in systems]
    assert [choice.name for choice in choices] == ["Reference", "CPU", "CPU"]
    assert all(choice.seconds_per_step > 0 for choice in choices)
    assert PlatformChoice(**json.loads(json.dumps(asdict(choices[2])))) == choices[2]
    assert affinity(0) == before


@pytest.mark.parametrize(("ratio", "name"), [(0.9, "Reference"), (2, "Reference"), (4, "CPU")])
def test_only_a_wide_margin_overturns_the_favourite(in_vacuum, monkeypatch, ratio, name):
    monkeypatch.setattr(gpus, "installed_platforms", lambda: ["Reference", "CPU"])
    pretend(monkeypatch, {"Reference": ratio, "CPU": 1})
    assert choose(in_vacuum).name == name


@pytest.mark.parametrize(
    ("wishes", "workers", "threads"),
    [
        ({"cores": 4}, 4, 1),
        ({"cores": 20}, 8, 2),
        ({"cores": 200}, 8, 5),
        ({"cores": 20, "workers": 1}, 1, 1),
        ({"cores": 8, "threads": 3}, 2, 3),
    ],
)
def test_cores_go_to_workers_first(in_water, monkeypatch, wishes, workers, threads):
    monkeypatch.setattr(platforms, "_ATOMS_PER_THREAD", in_water.n_atoms // 5)
    pretend(monkeypatch, {"CPU": 1})
    choice = choose(in_water, name="cpu", **wishes)
    assert (choice.workers, choice.threads) == (workers, threads)
    assert choice.properties["Threads"] == str(threads)


def test_an_unknown_platform_is_refused(in_vacuum):
    with pytest.raises(InputError, match="did you mean 'Reference'"):
        choose(in_vacuum, name="Referense")
