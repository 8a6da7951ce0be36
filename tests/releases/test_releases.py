"""Programs written against a release still run, and what it saved still opens. record.py wrote each folder here."""

import json
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import warplayers as wl
from tests.layers.frameworks import NAMES, load
from tests.releases import record

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/signatures.json"))
SLOW = ("mjcf robot", "RigidBodyStep in a world")


def results(release):
    return json.loads((release / "results.json").read_text())


def recorded(prefix, names):
    """Each release, with those of the names that it had."""
    pairs = [(release, name) for release in FOLDERS for name in names if prefix + name in results(release)]
    return [
        pytest.param(release, name, id=f"{release.name}-{name}", marks=[pytest.mark.slow] if name in SLOW else [])
        for release, name in pairs
    ]


def saved(release, name):
    with np.load(release / "files.npz") as files:
        return files[name].tobytes()


def assert_as_released(release, name, result):
    for ours, theirs in zip(record.numbers(result), results(release)[name], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def with_early_coriolis(layer, params):
    """Version 0.1.0 took these forces at the step's start, which added energy. A torque makes up the difference."""
    (state,), physical = record.CALLS["RigidBodyStep"](), layer(params, method="physical")
    links = {name: physical[name] for name in ("mass", "center_of_mass", "inertia")}
    bias = lambda v: wl.inverse_dynamics(record.ROBOT, state.q, v, 0 * v, **links)
    return layer(params, state, bias((state.v + layer(params, state).v) / 2) - bias(state.v))


def takes_every_call(now, released):
    """Each parameter keeps its kind, its position and any default, and each new one is optional."""
    positional = [[name for name, kind, _ in parameters if "POSITIONAL" in kind] for parameters in (now, released)]
    by_name = {name: (kind, default) for name, kind, default in now}
    for name, kind, default in released:
        if name not in by_name or by_name[name][0] != kind or default not in (None, by_name.pop(name)[1]):
            return False
    are_optional = all(default is not None or kind.startswith("VAR") for kind, default in by_name.values())
    return are_optional and positional[0][: len(positional[1])] == positional[1]


@pytest.mark.parametrize("release", FOLDERS, ids=lambda folder: folder.name)
def test_all_that_a_release_saved_is_opened(release):
    layers = {f"{framework} {name}" for framework in NAMES for name in record.CALLS}
    assert results(release).keys() <= {*record.MODELS, *layers}


@pytest.mark.parametrize("release", FOLDERS, ids=lambda folder: folder.name)
def test_every_public_name_is_there_and_takes_every_call(release):
    released, now = json.loads((release / "signatures.json").read_text()), record.signatures()
    assert len(released) > 300
    assert [name for name in released if name not in now] == []
    assert [name for name, old in released.items() if old is not None and not takes_every_call(now[name], old)] == []
    tuples = [name for name, old in released.items() if old and hasattr(pkgutil.resolve_name(name), "_fields")]
    assert len(tuples) > 5 and [name for name in tuples if len(now[name]) != len(released[name])] == []


@pytest.mark.parametrize(("release", "name"), recorded("", record.MODELS))
def test_a_pickled_model_computes_the_same(release, name):
    make, use = record.MODELS[name]
    model = pickle.loads(saved(release, f"{name}.pickle"))
    assert type(model) is type(make()) and (name in ("rollout", "arrays of a scene") or model == make())
    assert_as_released(release, name, use(model))


@pytest.mark.parametrize(("release", "name"), recorded("equinox ", record.CALLS))
@pytest.mark.parametrize("framework", NAMES)
def test_a_checkpoint_computes_the_same_in_a_new_layer_and_in_a_pickled_one(release, framework, name):
    key = f"{framework} {name}"
    for module in (record.layer_of(framework, name), pickle.loads(saved(release, f"{key}.pickle"))):
        layer = record.split_layer(name, module)
        params = load(framework, saved(release, f"{key}.checkpoint"), layer.params)
        is_corrected = (release.name, name) == ("0.1.0", "RigidBodyStep")
        result = with_early_coriolis(layer, params) if is_corrected else record.result_of(name, layer, params)
        assert_as_released(release, key, result)
