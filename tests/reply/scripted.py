"""Write a reply with a scripted model, a script for each phase."""

from dataclasses import dataclass, field, replace

from modelyard import reply
from modelyard.output.formats import FORMATS
from modelyard.prompt.chat_format import ChatFormat
from modelyard.schemas import Schemas
from modelyard_adapters.contract import End, ModelInfo, Piece, Prompt, Start
from modelyard_adapters.events import CallArguments, CallStart, Logprob, Reasoning, Text, Usage
from modelyard_adapters.tasks import Chat, Message, Sampling, Task, Tool

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER, PING = Tool("weather", "The weather.", CITY), Tool("ping")


class ScriptedGeneration:
    """A script is a list of tokens, a string of one-character tokens, or an error to raise."""

    def __init__(self, scripts):
        self.usage = Usage()
        self.scripts = list(scripts)
        self.jobs, self.afters = [], []

    async def stream(self, job, after=""):
        self.jobs.append(job)
        self.afters.append(after)
        if isinstance(script := self.scripts.pop(0), Exception):
            raise script
        yield Start(3, prompt_logprobs=(Logprob(b"first", None),) * job.score_prompt)
        for token in script:
            if self.usage.completion_tokens == job.sampling.max_tokens:
                yield End("length")
                return
            self.usage.completion_tokens += 1
            if not isinstance(token, Piece):
                wanted = job.sampling.logprobs is not None
                token = Piece(token, logprobs=(Logprob(token.encode(), -1.0),) * wanted)
            yield token
        yield End("stop")

    async def detokenize(self, ids):
        return "".join(map(chr, ids))


@dataclass
class Reply:
    events: list
    afters: list = field(default_factory=list)
    jobs: list = field(default_factory=list)

    async def emit(self, event):
        self.events.append(event)

    @property
    def finish(self):
        return self.events[-1]

    @property
    def text(self):
        return "".join(event.text for event in self.events if isinstance(event, Text))

    @property
    def reasoning(self):
        return "".join(event.text for event in self.events if isinstance(event, Reasoning))

    @property
    def tokens(self):
        texts = [event for event in self.events if isinstance(event, Text)]
        return [[logprob.token for logprob in text.logprobs] for text in texts]

    @property
    def calls(self):
        calls = []
        for event in self.events:
            if isinstance(event, CallStart):
                calls.append((event.name, ""))
            elif isinstance(event, CallArguments):
                calls[-1] = (calls[-1][0], calls[-1][1] + event.text)
        return calls


def chat(**fields):
    return Chat((Message("user", "Hello"),), **fields)


def chat_format_of(family, thinks=False):
    chat_format, format = ChatFormat(ModelInfo(slots=1)), FORMATS[family]
    chat_format.output_format = (
        replace(format, reasoning=format.reasoning_markers) if thinks else format
    )
    return chat_format


async def write(asked, *scripts, chat_format=None, prompt="assistant\n", stop=(), **sampling):
    generation = ScriptedGeneration(scripts)
    task = Task(asked, Sampling(**sampling), stop)
    prompt = prompt if isinstance(prompt, Prompt) else Prompt((prompt,))
    guarantees = await reply.check(task, Schemas())
    written = Reply([], generation.afters, generation.jobs)
    chat_format = chat_format or chat_format_of("hermes")
    await written.emit(
        await reply.write(task, guarantees, prompt, chat_format, generation, written.emit)
    )
    assert not generation.scripts, "a phase was expected that never came"
    return written
