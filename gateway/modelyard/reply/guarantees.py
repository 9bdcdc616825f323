"""What a request's schemas and `tool_choice` guarantee about its reply."""

from dataclasses import dataclass, field

from modelyard.schemas import Regex, Schema, Schemas
from modelyard_adapters.errors import EngineError
from modelyard_adapters.tasks import JSON, Chat, Task, Tool


class InvalidOutput(EngineError):
    """The model's reply breaks a guarantee, and so can't be reported as a success."""

    code = "invalid_model_output"


@dataclass(frozen=True, slots=True)
class Guarantees:
    answer: Schema | Regex | None = None
    """What a reply without calls must match."""
    arguments: dict[str, Schema] = field(default_factory=dict)
    """The schema of each tool whose calls must validate, by the tool's name."""
    must_call: bool = False
    restricts_tools: bool = False
    """Whether only the tools in `arguments` may be called."""
    max_calls: int | None = None

    @property
    def can_be_broken(self) -> bool:
        return self.answer is not None or bool(self.arguments)

    @property
    def rules_out_prose(self) -> bool:
        return self.must_call or self.answer is not None

    @property
    def is_decided(self) -> bool:
        """Whether it is settled what follows the reasoning: a call, or a constrained answer."""
        return self.must_call or (self.answer is not None and self.max_calls == 0)

    def allows(self, name: str) -> bool:
        if self.restricts_tools:
            return name in self.arguments
        return self.max_calls != 0

    async def check_answer(self, text: str) -> None:
        if self.answer and (problem := await self.answer.problem(text)):
            kind = "the schema" if isinstance(self.answer, Schema) else "the choice or regex"
            raise InvalidOutput(f"The model's answer does not match {kind}: {problem}")

    async def check_call(self, name: str, text: str) -> None:
        if name in self.arguments and (problem := await self.arguments[name].problem(text)):
            raise InvalidOutput(f"The model's call of {name} does not match its schema: {problem}")


async def check(task: Task, schemas: Schemas) -> Guarantees:
    """Compile the schemas that will be enforced, or raise a 400 that says which is at fault."""
    asked = task.input
    answer: Schema | Regex | None = None
    if asked.pattern is not None:
        answer = await schemas.compile_regex(asked.pattern, "pattern")
    elif asked.schema is not None:
        answer = await schemas.compile(asked.schema, "response_format")
    if not isinstance(asked, Chat) or not asked.tools or asked.tool_choice == "none":
        return Guarantees(answer, max_calls=0)
    choice = asked.tool_choice
    named = choice.name if isinstance(choice, Tool) else None
    if named:
        enforced = [tool for tool in asked.tools if tool.name == named]
    else:
        enforced = [tool for tool in asked.tools if tool.strict or choice == "required"]
    arguments = {
        tool.name: await schemas.compile(_parameters(tool), f"tools[{tool.name}].parameters")
        for tool in enforced
    }
    max_calls = None if asked.parallel_calls and not named else 1
    must_call = choice != "auto"
    restricts_tools = must_call or all(tool.strict for tool in asked.tools)
    return Guarantees(answer, arguments, must_call, restricts_tools, max_calls)


def _parameters(tool: Tool) -> JSON:
    return {"type": "object"} | (tool.parameters or {"additionalProperties": False})
