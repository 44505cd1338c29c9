"""YAML as people save it, its limits, and the validator."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from geodtm import InputError
from geodtm.config import Settings, compose, construct, read_yaml, resolve, to_yaml
from geodtm.config.yaml_files import parse_yaml
from geodtm.data.options import ReadOptions

if TYPE_CHECKING:
    from decimal import Decimal

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
words = st.text("abno é:#-01._e", max_size=6) | st.sampled_from(
    ["no", "007", "08", "1e-3", "1:30", "null", "2020-01-01"]
)
trees = st.recursive(
    scalars | words, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3)
)


@given(trees)
def test_what_geodtm_or_json_wrote_is_read_back(value):
    for text in (to_yaml({"key": value}), json.dumps({"key": value}, indent="\t")):
        assert parse_yaml(text, "file", "YAML") == {"key": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_file_of_a_pipeline_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "crop").mkdir()
    files = {
        "mine.yaml": "---\ndefaults:\n\t- realtime\n\t- override crop: wide\n\t- _self_\nseed:\xa0010 # é\n---\n",
        "crop/wide.yml": "# @package _global_\ncrop: {points: 1_000, margin: 2e-1}\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    config = compose("pipelines", tmp_path / "mine.yaml")
    assert (config["seed"], config["crop"]) == (10, {"points": 1000, "margin": 0.2})


def test_names_can_stay_text(tmp_path):
    (tmp_path / "names.yaml").write_text("- &a {name: 007}\n- {<<: *a, category: no}")
    assert read_yaml(tmp_path / "names.yaml", as_text=True) == [{"name": "007"}, {"name": "007", "category": "no"}]


def chain(link, levels=9):
    return "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('N', str(n))}\n" for n in range(levels))


BAD_FILES = {
    "size": ("#" * (1 << 21), "limit of 1 MiB"),
    "depth": ("a: " + "[" * 5000, "limit of 32 levels"),
    "depth by aliases": (chain("[*aN]", 40), "limit of 32 levels"),
    "aliases": (chain("[" + "*aN, " * 9 + "]"), "limit of 20,000 values"),
    "alias in itself": ("a: &a [*a]", "alias lies inside"),
    "references": (chain("[" + "'${aN}', " * 9 + "]"), "limit of 20,000 values"),
    "references in text": (chain("'" + "${aN}" * 9 + "'"), "limit of 20,000 values"),
    "resolvers": (chain("'" + "${oc.select:aN}" * 9 + "'"), "limit is 16"),
    "circle of references": ("a: ${b}\nb: ${a}", "circle"),
    "circle of files": ("defaults: [other]", "circle"),
    "repeated key": ("seed: 1\nseed: 2", "'seed' is given again in line 2"),
    "code": ("a: !!python/object/apply:os.getcwd []", "line 1"),
    "two documents": ("a: 1\n---\na: 2", "2 documents"),
    "list": ("- a", "keys and values"),
    "hydra": ("hydra: {searchpath: []}", "'hydra' block"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_refused_even_through_a_defaults_list(tmp_path, fault):
    text, message = BAD_FILES[fault]
    (tmp_path / "other.yaml").write_text(text)
    (tmp_path / "mine.yaml").write_text("defaults: [other]")
    with pytest.raises(InputError, match=message):
        resolve(compose("pipelines", tmp_path / "mine.yaml"))


def test_defaults_lists_cannot_multiply_without_limit(tmp_path):
    for level in range(20):
        (tmp_path / f"f{level}.yaml").write_text(yaml.dump({"defaults": [f"f{level + 1}@{name}" for name in "ab"]}))
    (tmp_path / "f20.yaml").write_text("a: 1")
    with pytest.raises(InputError, match="limit of 100 times"):
        compose("pipelines", tmp_path / "f0.yaml")


def test_a_stored_config_is_migrated_before_its_overrides(tmp_path):
    (tmp_path / "config.yaml").write_text("old: 1")
    assert compose("datasets", tmp_path / "config.yaml", ["new=2"], lambda old: {"new": old["old"]}) == {"new": 2}


class Inner(Settings):
    count: Annotated[int, Field(ge=1, le=4)] | None = 1
    mode: Literal["near", "far"] = "near"


@dataclass
class Plain:
    share: float


class Stage:
    def __init__(
        self,
        bare,
        steps: int = 1,
        span: tuple[float, float] | None = None,
        inner: Sequence[Inner] = (),
        plain: Plain | None = None,
        offset: np.ndarray = None,
        unresolved: Decimal | None = None,
        ops=None,
    ):
        self.given = bare, steps, span, inner, plain, offset, unresolved, ops


def test_arguments_take_their_annotated_types_and_the_rest_pass_as_they_are():
    settings = {"bare": [1], "steps": 1e3, "span": [1, 2], "inner": [{"count": None}], "plain": {"share": 1}}
    stage = construct("slot", Stage, {**settings, "offset": [0, 1], "unresolved": "x"}, ops="fused", unasked=1)
    assert stage.given == ([1], 1000, (1.0, 2.0), [Inner(count=None)], Plain(1.0), [0, 1], "x", "fused")
    assert type(stage.given[1]) is int


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 1.5}, "'slot.steps' is 1.5, but must be a valid integer"),
        ({"span": [1, True]}, "'slot.span' is [1, True], but must hold a number"),
        ({"span": [1, float("nan")]}, "'slot.span.1' is nan, but must be a finite number."),
        ({"inner": [{"count": 5}]}, "'slot.inner.0.count' is 5, but must be less than or equal to 4."),
        ({"inner": [{"cuont": 1}]}, "Unknown key 'slot.inner.0.cuont'. Choices: count, mode."),
        ({"inner": [{"mode": "mid"}]}, "Unknown slot.inner.0.mode 'mid'. Choices: far, near."),
        ({"plain": {}}, "'slot.plain.share' needs a value."),
        ({"plain": {"share": 1, "shear": 1}}, "Unknown key 'slot.plain.shear'."),
        ({"plain": 3}, "'slot.plain' is 3, but must be a block of keys and values."),
    ],
)
def test_a_fault_is_named_by_the_key_that_the_user_would_type(settings, message):
    with pytest.raises(InputError) as error:
        construct("slot", Stage, {"bare": 0, **settings})
    assert str(error.value).startswith(message)


def test_a_record_made_in_python_is_checked_and_frozen():
    with pytest.raises(InputError, match="'count' is 0"):
        Inner(count=0)
    with pytest.raises(ValueError, match="frozen"):
        Inner().count = 2


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("tum", "depth_scale=0"),
        ("movi_e", "metres_per_unit=big"),
        ("nocs_real275", "intrinsics=[1,2,3]"),
        ("tum", "+a=1"),
    ],
)
def test_the_settings_of_a_data_set_are_checked(name, override):
    assert ReadOptions().description(name)
    with pytest.raises(InputError, match=f"'data.{override.lstrip('+').split('=')[0]}"):
        ReadOptions(overrides=[f"data.{override}"]).description(name)
