"""From a chat to the prompt that a model reads.

First `attachments/` turns images and files into what the model can read. Then `chat_format`, which
is the place to start reading, takes the chat through these steps:

- `escaping` keeps the control tokens in a client's text from counting as real ones.
- `reminders` folds an agent's reminders into the tool results before them.
- `tool_prompt` writes about the tools, if the template doesn't.
- `template/` renders the model's chat template, or `roles` writes plain prefixes.
- `checkpoints` marks the places at which later prompts are likely to differ.
"""
