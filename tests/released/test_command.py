"""Command lines and environments that were written for a release still work."""

import asyncio
import os
import re
import subprocess
import sys

import httpx
import pytest

from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, write_config
from tests.parts.programs import Service, free_port
from tests.released.observations import CHAT, bearer
from tests.released.releases import FOLDER, each, lost, read

pytestmark = pytest.mark.real

MODELYARD = [sys.executable, "-m", "modelyard"]


def run(*arguments, **options):
    line = [*MODELYARD, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)


@pytest.fixture(params=["flags", "variables"])
def spell(request):
    """Gives a command's settings as arguments, or as the variables that 0.1.0 had for them."""
    variables = read(FOLDER / "0.1.0/flags.yaml")

    def spell(command, settings):
        if request.param == "variables":
            names = variables[f"modelyard {command}"]
            return [command], os.environ | {names[flag]: str(settings[flag]) for flag in settings}
        words = [str(word) for setting in settings.items() for word in setting]
        return [command, *(word for word in words if word != "MODEL")], os.environ

    return spell


@each("flags.yaml")
def test_commands_keep_their_flags(path):
    released = {command: list(flags) for command, flags in read(path).items()}
    today = {
        command: re.findall(r"[\w-]+", run(*command.split()[1:], "--help").stdout)
        for command in released
    }
    assert lost(released, today) == []


async def test_each_setting_of_serve_takes_effect(spell, tmp_path):
    async with FakeLlama() as engine, httpx.AsyncClient(headers=bearer("secret")) as http:
        # The file's host is not valid, so the gateway starts only if that is overridden.
        config = write_config(tmp_path / "modelyard.yaml", {"listed": on(engine)}, host="")
        port = free_port()
        settings = {
            "--config": config,
            "--host": "127.0.0.1",
            "--port": port,
            "--api-key": "secret",
            "--log-level": "debug",
            "--llama-api": engine.url,
            "--chat-prompt": "Preamble",
            "--system-name": "S: ",
            "--user-name": "U: ",
            "--ai-name": "A: ",
            "--stop": r"\n",
        }
        arguments, environment = spell("serve", settings)
        gateway = Service([*MODELYARD, *arguments], port, "/ready", env=environment)
        await asyncio.to_thread(gateway.start)
        try:
            body = {"model": "any", "messages": [{"role": "system", "content": "Rule"}, *HELLO]}
            reply = await http.post(gateway.url + CHAT, json=body)
            listed = await http.get(f"{gateway.url}/v1/models/listed")
            refused = await http.get(f"{gateway.url}/v1/models", headers=bearer("wrong"))
        finally:
            gateway.kill()
    assert (reply.status_code, refused.status_code) == (200, 401)
    assert listed.json()["id"] == "listed"
    assert engine.requests[-1]["prompt"] == "Preamble\nS: Rule\nU: Hello\nA:"
    assert '"level":"debug"' in gateway.log()


def test_serve_takes_a_model_and_exits_with_1_if_it_does_not_load(spell, tmp_path):
    arguments, environment = spell("serve", {"MODEL": tmp_path / "absent.gguf", "--port": 0})
    done = run(*arguments, env=environment)
    assert (done.returncode, "absent did not load" in done.stderr) == (1, True)


def test_check_takes_a_config_and_exits_with_2_on_a_mistake(spell, tmp_path):
    config = write_config(tmp_path / "wrong.yaml", {"chat": {"adapter": "unknown"}})
    arguments, environment = spell("check", {"--config": config})
    done = run(*arguments, env=environment)
    assert (done.returncode, "wrong.yaml" in done.stderr) == (2, True)
