"""What the tests of stored responses share."""

import pytest

from tests.clients.samples import CITY, named_events

WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
DATABASES = ["sqlite", pytest.param("postgres", marks=pytest.mark.real)]
on_disk = pytest.mark.parametrize("database", DATABASES, indirect=True)
in_memory = pytest.mark.parametrize("database", ["memory"], indirect=True)


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


async def post(gateway, input="Hi", *, key=None, path="", headers=None, **body):
    headers = bearer(key) | (headers or {})
    body["input"] = input
    return await gateway.http.post(f"/v1/responses{path}", json=body, headers=headers)


async def respond(gateway, input="Hi", **options):
    """The response, which for a stream is that of its last event."""
    response = await post(gateway, input, **options)
    assert response.status_code == 200, response.text
    return named_events(response)[-1]["response"] if options.get("stream") else response.json()


async def refusal(gateway, input="Hi", **options):
    response = await post(gateway, input, **options)
    error = response.json()["error"]
    return response.status_code, error["code"], error["param"]


async def get(gateway, response, path="", *, key=None, **parameters):
    url = f"/v1/responses/{response['id']}{path}"
    return await gateway.http.get(url, params=parameters, headers=bearer(key))


async def exists(gateway, response, key=None):
    return {200: True, 404: False}[(await get(gateway, response, key=key)).status_code]


async def delete(gateway, response, key=None):
    return await gateway.http.delete(f"/v1/responses/{response['id']}", headers=bearer(key))


async def tidy(gateway):
    await gateway.daemon.app.responses.writer.tidy()


def user(text):
    return {"role": "user", "content": text}


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def results(response):
    calls = (item for item in response["output"] if item["type"] == "function_call")
    kind = "function_call_output"
    return [{"type": kind, "call_id": call["call_id"], "output": "Snow"} for call in calls]


def last_prompt(engine):
    sent = engine.requests[-1]["prompt"]
    parts = sent["prompt_string"] if isinstance(sent, dict) else sent
    return engine.detokenize(engine.tokenize(parts))


class Conversation:
    """A client that sends its history `whole`, as `references`, or as a `chain`."""

    STYLES = ("whole", "references", "chain")

    def __init__(self, gateway, style, **settings):
        self.gateway, self.style, self.settings = gateway, style, settings
        self.history, self.responses = [], []

    async def say(self, *items, **settings):
        settings = self.settings | settings
        self.history += items
        if self.style == "chain" and self.responses:
            settings["previous_response_id"] = self.responses[-1]["id"]
        input = list(items) if self.style == "chain" else self.history
        self.responses.append(response := await respond(self.gateway, input, **settings))
        output = response["output"]
        self.history += map(reference, output) if self.style == "references" else output
        return response
