"""The console as a user drives it: by roles and labels."""

import json
import re

from playwright.async_api import expect

CHAT = "/v1/chat/completions"
LAPTOP, PHONE = {"width": 1200, "height": 760}, {"width": 360, "height": 700}
KEYS = [
    {"name": "ops", "key": "admin-secret", "admin": True},
    {"name": "user", "key": "user-secret"},
]


class Console:
    def __init__(self, page):
        self.page = page
        self.message = page.get_by_role("textbox", name="Message")
        self.model = page.locator("#settings").get_by_label("Model", exact=True)
        self.reply = page.get_by_role("article").last
        self.panel = self.reply.get_by_role("tabpanel")
        self.chats = []
        """The bodies of the chat requests."""
        self.urls = []
        self.expected = []
        """Chromium logs every refused request as an error. These are the test's own."""
        self.errors = []
        self._listeners = {
            "console": self._note_log,
            "pageerror": lambda error: self.errors.append(str(error)),
            "request": self._note,
        }

    async def __aenter__(self):
        await self.page.set_viewport_size(LAPTOP)
        for event, listener in self._listeners.items():
            self.page.on(event, listener)
        return self

    async def __aexit__(self, *_):
        """Leave the tab as it was found. Leaving the page also ends its requests."""
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)
        await self.page.unroute_all(behavior="ignoreErrors")
        await self.page.goto("about:blank")

    def faults(self):
        expected = [f"Failed to load resource: {reason}" for reason in self.expected]
        return [error for error in self.errors if not error.startswith(tuple(expected))]

    def expect_status(self, status):
        self.expected.append(f"the server responded with a status of {status}")

    async def visit(self, gateway, address, key="admin-secret"):
        """Open a page, as a tab that has this key already does, or one that has none."""
        keep = f"sessionStorage['modelyard-key'] = {json.dumps(key)}"
        async with await self.page.add_init_script(keep if key else "sessionStorage.clear()"):
            await self.page.goto(f"{gateway.url}/#{address}")

    async def open(self, gateway, key=None):
        await self.visit(gateway, "playground", key)
        await self.page.locator("#model option").first.wait_for(state="attached")

    async def go_to(self, name):
        await self.page.get_by_role("link", name=name, exact=True).click()

    async def poll(self):
        """Have the page ask for news now, as it does when its user comes back to the tab."""
        await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    async def hurry(self):
        """Make the page's timers ten times as quick, from its next poll on."""
        await self.page.evaluate("""() => {
            const wait = setTimeout;
            setTimeout = (act, milliseconds) => wait(act, milliseconds / 10);
        }""")
        await self.poll()

    async def expect_to_fit_a_phone(self):
        overflowing = """[...document.querySelectorAll("html, nav, main, #scroller, .reply, .card")]
            .filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.className)"""
        await self.page.set_viewport_size(PHONE)
        assert await self.page.evaluate(overflowing) == []
        await self.page.set_viewport_size(LAPTOP)

    async def answer_once(self, path, **response):
        """Answer the page's next request for this path in the gateway's place."""
        await self.page.route(f"**{path}", lambda route: route.fulfill(**response), times=1)

    async def give_key(self, key):
        await self.page.get_by_label("API key").fill(key)
        await self.page.keyboard.press("Enter")

    async def set(self, **fields):
        for label, value in fields.items():
            text = value if isinstance(value, str) else json.dumps(value)
            await self.page.get_by_label(label.replace("_", " ")).fill(text)

    async def send(self, text):
        await self.message.fill(text)
        await self.message.press("Enter")

    async def ask(self, text):
        await self.send(text)
        await self.finished()

    async def finished(self):
        await expect(self.reply).to_have_attribute("aria-busy", "false")

    async def press(self, name):
        await self.page.get_by_role("button", name=name).click()

    async def confirm(self, name):
        await self.page.get_by_role("dialog").get_by_role("button", name=name).click()

    async def view(self, name):
        await self.reply.get_by_role("tab", name=name).click()

    async def choose(self, model):
        await self.model.select_option(model)

    def alert(self, text):
        return self.page.get_by_role("alert").filter(has_text=text)

    def _note_log(self, log):
        # Pages ask for news every few seconds, also as a test's gateway goes away.
        is_late_poll = "net::ERR_" in log.text and re.search(
            "/v1/models|/admin/", log.location["url"]
        )
        if log.type == "error" and not is_late_poll:
            self.errors.append(log.text)

    def _note(self, request):
        self.urls.append(request.url)
        if request.url.endswith(CHAT):
            self.chats.append(request.post_data_json)
