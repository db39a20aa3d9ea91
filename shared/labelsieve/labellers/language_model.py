"""Asking a language model, with at most one paid request for each call.

The trainer does the retrying, so that every attempt that may be paid for is charged to the budget.
"""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from labelsieve.core.errors import TaskError
from labelsieve.core.messages import Answer, Event, Question, Usage
from labelsieve.labellers.parameters import Parameters
from labelsieve.labellers.prompt import Prompt, none_of, read_label
from labelsieve.labellers.responses import Completion, EndpointError, read_response
from labelsieve.runtime.tracing import span
from labelsieve.task import Task
from labelsieve.task.settings import seconds

try:
    import openai
except ModuleNotFoundError:
    raise TaskError('[labellers] needs an extra; in a clone, run: pip install ".[llm]"') from None

REFUSED_PAUSE = 60.0
"""Seconds until a key or a quota is tried again."""
LONGEST_RETRY_AFTER = 86400.0
QUOTED_CHARACTERS = 300

log = logging.getLogger(__name__)


class Exchange(NamedTuple):
    """One call: the chat messages, the reply as it was worded, and the answer that was read from it."""

    messages: list[Any]
    reply: str
    answer: Answer


class LanguageModel:
    """One language model behind an OpenAI-compatible endpoint. Threads may share an instance."""

    def __init__(self, task: Task, name: str) -> None:
        self._name, self._settings = name, task.labellers[name]
        self._prompt = Prompt(task, name)
        self._key = read_key(task, name)
        self._accepted = Parameters()
        self._paused: tuple[float, str] = (-math.inf, "")
        self._client = openai.OpenAI(
            base_url=self._settings.url,
            # Given none, the client would take OPENAI_API_KEY, which may be for another provider.
            api_key=self._key or "unused",
            timeout=seconds(self._settings.timeout),
            max_retries=0,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        # The client also makes headers of its other variables, such as OPENAI_CUSTOM_HEADERS.
        self._headers: dict[str, Any] = {
            header: openai.omit
            for header in self._client.default_headers
            if header.lower() not in ("accept", "content-type", "user-agent")
            and "stainless" not in header.lower()
        }
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit

    def answer(
        self, call: Question, described: Mapping[str, str], examples: Sequence[tuple[Event, str]]
    ) -> Answer:
        """The model's answer. If the request fails, the answer is a skip whose `usage` says why."""
        model = self._settings.model
        with span(f"chat {model}", "CLIENT") as attributes:
            answer = self.exchange(call, described, examples).answer
            usage = answer.usage or Usage()
            attributes["gen_ai.operation.name"], attributes["gen_ai.request.model"] = "chat", model
            attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
            if usage.problem:
                attributes["error.type"] = "failed_call"  # The problem's own words may quote the event.
        return answer

    def exchange(
        self, call: Question, described: Mapping[str, str], examples: Sequence[tuple[Event, str]]
    ) -> Exchange:
        """Like `answer`, with what was said on both sides."""
        until, problem = self._paused
        if (left := until - time.monotonic()) > 0:
            usage = Usage(problem=problem, charged=False, retry=True, retry_after=left)
            return Exchange([], "", self._failed(call, usage))
        messages = []
        try:
            messages = self._prompt.messages(call.event, described, examples)
            completion = self._complete(messages, [*call.classes, none_of(call.classes)])
        except (openai.APIError, msgspec.DecodeError, EndpointError, TaskError) as error:
            if isinstance(error, EndpointError) and error.is_moderation:
                log.warning("%s: the provider's moderation refused event %s", self._name, call.event.id)
                abstention = Answer(call.id, self._name, None, usage=Usage(charged=False))
                return Exchange(messages, self._quoted(error), abstention.with_id())
            usage = self._usage_of(error)
            log.warning("%s: %s", self._name, usage.problem)
            self._paused = max(self._paused, (time.monotonic() + usage.retry_after, usage.problem or ""))
            return Exchange(messages, "", self._failed(call, usage))
        choice = completion.choices[0]
        return Exchange(messages, choice.message.refusal or choice.text, self._read(call, completion))

    def close(self) -> None:
        self._client.close()

    def _complete(self, messages: list[Any], choices: Sequence[str]) -> Completion:
        """Request a completion, stepping down from the parameters that are refused, which costs nothing."""
        parameters, options = self._accepted, self._settings.options
        while True:
            body = parameters.body(choices, options)
            try:
                completion = self._request(messages, body)
            except EndpointError as error:
                if not error.is_invalid_request or error.is_moderation or error.is_bad_key:
                    raise
                parameters = parameters.step_down(error.message)
                if parameters.body(choices, options) == body:
                    raise
            else:
                # Only a success shows that the parameters were at fault, and not the event.
                if parameters != self._accepted:
                    log.info("%s: after a refusal, requests have only %s", self._name, list(body))
                    self._accepted = parameters
                return completion

    def _request(self, messages: list[Any], body: Mapping[str, Any]) -> Completion:
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._settings.model, messages=messages, extra_headers=self._headers, extra_body=body
            ).http_response
        except openai.APIStatusError as error:
            response = error.response
        return read_response(response.status_code, response.text, response.headers.get("retry-after", ""))

    def _read(self, call: Question, completion: Completion) -> Answer:
        choice, tokens = completion.choices[0], completion.usage
        usage = Usage(tokens.prompt_tokens, tokens.completion_tokens) if tokens else Usage()
        if choice.cut_off:
            problem = (
                "the reply ran out of tokens before its answer; "
                f"in labellers.{self._name}.options, allow more tokens or ask for less reasoning"
            )
            log.warning("%s: %s", self._name, problem)
            return self._failed(call, structs.replace(usage, problem=problem))
        label = None if choice.declined else read_label(choice.text, call.classes)
        none = label == none_of(call.classes)
        return Answer(call.id, self._name, None if none else label, none_of_these=none, usage=usage).with_id()

    def _failed(self, call: Question, usage: Usage) -> Answer:
        return Answer(call.id, self._name, None, skip=True, usage=usage).with_id()

    def _usage_of(self, error: Exception) -> Usage:
        table = f"labellers.{self._name}"
        if isinstance(error, openai.APITimeoutError):
            return Usage(problem=f"no reply within {self._settings.timeout}", retry=True)
        if isinstance(error, openai.APIConnectionError):
            sent = type(error.__cause__).__name__ != "ConnectError"
            problem = "the connection broke" if sent else f"cannot connect; check {table}.url"
            return Usage(problem=problem, charged=sent, retry=True)
        if isinstance(error, TaskError):
            return Usage(problem=str(error), charged=False, retry=True, retry_after=REFUSED_PAUSE)
        if not isinstance(error, EndpointError):
            return Usage(problem=f"the reply is not a chat completion; check {table}.url", retry=True)
        status, refused = error.status, Usage(charged=False, retry=True, retry_after=REFUSED_PAUSE)
        if error.is_bad_key or status == HTTPStatus.FORBIDDEN:
            # The server's own words may quote a part of the key.
            fix = f"check {self._settings.key_env}" if self._key else f"name its variable in {table}.key_env"
            return structs.replace(refused, problem=f"the key was refused (HTTP {status}); {fix}")
        if status == HTTPStatus.PAYMENT_REQUIRED or "insufficient_quota" in error.details:
            return structs.replace(refused, problem="the quota is used up; add credit, or raise the limit")
        if status == HTTPStatus.NOT_FOUND or status < HTTPStatus.BAD_REQUEST:
            return structs.replace(refused, problem=f"HTTP {status}; check {table}.url and {table}.model")
        # A server that failed or timed out may have run the model, and may charge for that.
        failed = status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if failed or status == HTTPStatus.TOO_MANY_REQUESTS:
            wait = _retry_after(error.retry_after)
            return Usage(problem=self._quoted(error), charged=failed, retry=True, retry_after=wait)
        return Usage(problem=self._quoted(error), charged=False)

    def _quoted(self, error: EndpointError) -> str:
        said = error.message.replace(self._key, "...") if self._key else error.message
        return f"HTTP {error.status}: {said[:QUOTED_CHARACTERS]}"


def read_key(task: Task, name: str) -> str:
    """A labeller's API key, from the variable that the task names. It is empty if none is named."""
    if (variable := task.labellers[name].key_env) is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise TaskError(f"labellers.{name}.key_env: the variable that it names is not set to a key")
    return key


def _retry_after(value: str) -> float:
    """The seconds to wait according to Retry-After, which holds either seconds or a date."""
    wait = 0.0
    with suppress(ValueError):
        wait = parsedate_to_datetime(value).timestamp() - time.time()
    with suppress(ValueError):
        wait = float(value)
    return min(wait, LONGEST_RETRY_AFTER) if wait > 0 else 0.0
