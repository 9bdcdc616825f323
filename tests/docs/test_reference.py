"""The manual lists everything that users can depend on."""

import re

import pytest

from modelyard.cli import main
from modelyard.config import schema
from modelyard.prompt.roles import Roles
from modelyard_adapters import registry
from modelyard_adapters.errors import ModelyardError
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.parts.programs import ROOT


def page(name):
    return (ROOT / "docs/reference" / f"{name}.md").read_text()


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", page("configuration"), re.M | re.S)[1]


@pytest.mark.parametrize(
    ("heading", "shape"),
    [
        ("Top level", schema.Config),
        ("`server`", schema.Server),
        ("A key", schema.Key),
        ("`limits`", schema.Limits),
        ("A model", schema.ModelConfig),
    ],
)
def test_each_table_has_exactly_its_sections_keys(heading, shape):
    listed = re.findall(r"^\| `(\w+)`", section(heading), re.M)
    assert set(listed) == shape.model_fields.keys() - {"settings"}


def test_defaults_and_roles_are_listed():
    assert set(re.findall(r"`(\w+)`", section("`defaults`"))) == schema.Defaults.model_fields.keys()
    assert [key for key in Roles.model_fields if f"  {key}: " not in page("prompts")] == []


@pytest.mark.parametrize("adapter", registry.BUILT_IN)
def test_each_adapters_page_has_its_keys(adapter):
    text = page(f"../engines/{adapter.replace('.', '-')}")
    if "(local.md" in text:
        text += page("../engines/local")
    assert [key for key in registry.find(adapter).model_fields if f"`{key}`" not in text] == []


def test_every_flag_is_listed(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    flags = set(re.findall("--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    assert [flag for flag in flags if flag not in page("configuration")] == []


def test_every_error_code_is_listed_with_its_status():
    kinds = [ModelyardError]
    for kind in kinds:
        kinds += kind.__subclasses__()
        assert re.search(rf"^\| {kind.status} \|.*`{kind.code}`", page("api"), re.M), kind


async def test_every_route_is_listed():
    async with FakeLlama() as engine, serving({"chat": on(engine)}) as gateway:
        paths = {route.path.replace(":.+", "") for route in gateway.daemon.app.routes}
    text = "".join(map(page, ["api", "operations", "keys", "console", "ollama"]))
    assert [path for path in paths if path not in text and not path.startswith("/console")] == []
