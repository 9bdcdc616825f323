import ast
import asyncio
import json
import shlex
import tomllib

import pytest
import yaml

from modelyard.cli import main
from modelyard.cli.recipes import RECIPES, Target
from modelyard.cli.recipes.rendering import render
from tests.parts.examples import ADDRESS
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import on, serving
from tests.parts.programs import ROOT, free_port

KEY = "not-to-be-printed"
ODD_NAME = 'it\'s "odd": $(x) \\ #ü😀'


@pytest.fixture(scope="module")
async def gateway():
    async with FakeLlama(context=65536, vision=True) as engine, FakeUpstream() as upstream:
        models = {
            "embed": behind(upstream, kind="embedding"),
            "chat": on(engine),
            "short": on(engine, context_length=4096),
            "cloud": behind(upstream),
        }
        async with serving(models, keys=[{"name": "ops", "key": KEY}]) as running:
            yield running


@pytest.fixture
def connect(gateway, monkeypatch, capsys):
    monkeypatch.setenv("MODELYARD_API_KEY", KEY)
    monkeypatch.setenv("MODELYARD_URL", f"{gateway.url}/v1/")

    async def connect(*arguments):
        status = await asyncio.to_thread(main, ["connect", *arguments])
        printed = capsys.readouterr()
        assert KEY not in printed.out + printed.err
        return status, printed.out, printed.err

    return connect


@pytest.mark.parametrize("client", RECIPES)
async def test_the_manual_shows_what_it_prints(gateway, connect, client):
    status, settings, _ = await connect(client)
    assert status == 0
    assert (
        f"\n{settings.replace(gateway.url, ADDRESS)}```"
        in (ROOT / "docs/reference/clients.md").read_text()
    )


async def test_it_gives_the_named_models_own_context(connect):
    _, settings, notes = await connect("claude-code", "short")
    assert "export CLAUDE_CODE_MAX_CONTEXT_TOKENS=4096\n" in settings
    assert "4,096 tokens is short" in notes
    _, settings, notes = await connect("codex", "cloud")
    assert "model_context_window" not in tomllib.loads(settings)
    assert "set its context_length" in notes


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["embed"], "embed is not a model that can chat"),
        (["llama3"], "does not exist"),
        (["--api-key", "wrong"], "MODELYARD_API_KEY"),
        (["--api-key", f"{KEY}\nmore"], "character"),
        (["--url", f"127.0.0.1:{free_port()}"], "No gateway answers"),
    ],
    ids=["kind", "name", "key", "newline", "down"],
)
async def test_a_failure_prints_its_cause_and_no_settings(connect, arguments, words):
    status, settings, notes = await connect("codex", *arguments)
    assert (status, settings) == (1, "")
    assert words in notes


async def test_another_server_is_not_taken_for_the_gateway(connect):
    async with FakeLlama() as engine:
        assert "is not the gateway" in (await connect("codex", "--url", engine.url))[2]


def test_a_url_with_a_password_is_refused_and_not_repeated(capsys):
    with pytest.raises(SystemExit):
        main(["connect", "codex", "--url", f"http://me:{KEY}@127.0.0.1"])
    assert KEY not in capsys.readouterr().err


def strings(value):
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in strings(member)]
    return [str(value)]


READERS = {
    "toml": tomllib.loads,
    "json": json.loads,
    "yaml": yaml.safe_load,
    "sh": shlex.split,
    "py": lambda text: [n.value for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Constant)],
}


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("client", RECIPES)
def test_any_name_stays_a_name(client, known):
    recipe = RECIPES[client]
    text = render(recipe, Target(ADDRESS, ODD_NAME, 8192 if known else None, known, known))
    read = READERS[recipe.template.rpartition(".")[2]]
    assert any(ODD_NAME in value for value in strings(read(text)))
    assert ("MODELYARD_API_KEY" in text) == known
    assert "None" not in text
