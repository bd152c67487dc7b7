"""Prints, for each template, what Jinja2 makes of each chat in a file, set up as in transformers.

A chat has a text for each way to give it that the template takes: a tool call's arguments
as an object or as a string.
"""

import contextlib
import copy
import datetime
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import jinja2.ext
import jinja2.sandbox

NOW = datetime.datetime(2025, 3, 4, 15, 6, 7)


class Generation(jinja2.ext.Extension):  # type: ignore[misc]
    """The tag that marks the assistant's text for training."""

    tags: ClassVar[set[str]] = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(["name:endgeneration"], drop_needle=True)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def with_objects(chat: dict[str, Any]) -> dict[str, Any]:
    chat = copy.deepcopy(chat)
    for message in chat["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return chat


def texts(template: Any, chat: dict[str, Any]) -> Iterator[str]:
    for variant in (chat, with_objects(chat)):
        with contextlib.suppress(jinja2.TemplateError, TypeError, AttributeError):
            yield template.render(**variant, **variant["chat_template_kwargs"])


def main(chats_path: str, *template_paths: str) -> None:
    environment = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
    )
    environment.filters.update(tojson=tojson, from_json=json.loads, fromjson=json.loads)
    # Jinja would escape for HTML whatever is added to a safe string. llama.cpp does not.
    environment.filters.update(safe=lambda value: value)
    environment.globals.update(
        raise_exception=raise_exception,
        strftime_now=NOW.strftime,
        date_string=NOW.strftime("%d %b %Y"),
        datetime=NOW.strftime("%b %d %Y"),
        bos_token="<s>",
        eos_token="</s>",
        add_generation_prompt=True,
        preserve_thinking=True,
        clear_thinking=False,
        drop_thinking=False,
        truncate_history_thinking=False,
    )
    chats = json.loads(Path(chats_path).read_text(encoding="utf-8"))
    rendered = {}
    for path in template_paths:
        source = Path(path).read_text(encoding="utf-8")
        try:
            template = environment.from_string(source)
        except jinja2.TemplateError:
            continue
        rendered[path] = [list(texts(template, chat)) for chat in chats]
    json.dump(rendered, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
