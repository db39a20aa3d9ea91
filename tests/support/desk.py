"""Driving a desk as its users do: from the command line, over HTTP, and in Chromium."""

import asyncio
import json
import shlex
import shutil
import ssl
import subprocess
import tomllib
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from aiohttp import ClientError, ClientSession, DummyCookieJar, web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner
from labelsieve_services.cli import main
from playwright.sync_api import Browser, Page, expect, sync_playwright

from deploy.stack import Kafka, Redis, Service
from deploy.stack.web import http_get
from tests.support.topics import write_topic
from tests.support.waiting import PATIENCE_SECONDS, until

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


def labelsieve(*args: object, env: dict[str, str] | None = None) -> str:
    """What a command that succeeds prints."""
    result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def post(url: str, token: str, action: str, **body: object) -> tuple[int, Any]:
    request = Request(f"{url}/api/{action}", json.dumps(body).encode(), {"Authorization": f"Bearer {token}"})
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, json.load(error)


def take(url: str, token: str, **body: object) -> dict[str, Any]:
    """The next question, once there is one."""
    return until(lambda: post(url, token, "next", **body)[1]["question"], "a question")


def standing_answers(export: str) -> dict[str, list[str | None]]:
    """By each event's text, the labels that nobody has taken back."""
    rows = map(json.loads, export.splitlines())
    return {row["text"]: [said["label"] for said in row["answers"] if not said["superseded"]] for row in rows}


def write_rows(path: Path, rows: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class DeskProcess(Service):
    """A desk, with the commands that work on its task."""

    @abstractmethod
    def command(self, *args: object) -> str: ...

    def more_events(self, rows: Iterable[object]) -> None:
        """Keep a stream going. A file needs nothing, as it is read again and again."""

    def add_user(self, name: str, *options: str) -> str:
        return self.command("user", "add", name, *options)

    def status(self) -> dict[str, Any]:
        return json.loads(self.command("status", "--json"))

    def totals(self) -> dict[str, int]:
        return self.status()["totals"]

    def answers(self) -> dict[str, list[str | None]]:
        return standing_answers(self.command("export"))

    def labels(self) -> dict[str, tuple[str | None, str]]:
        """By each event's text, its exported label and that label's source."""
        rows = map(json.loads, self.command("export").splitlines())
        return {row["text"]: (row["label"], row["source"]) for row in rows}


class Run(DeskProcess):
    """`labelsieve run ARGS`, with its state in `folder`. `imports` are the labels of "agency"."""

    def __init__(self, folder: Path, *args: str | Path, imports: Path | None = None) -> None:
        super().__init__(folder, "run", [], {})
        self.state = folder / "state"
        self._args = ["run", *args, "--state", self.state, "--port", str(self.port)]
        if imports:
            self.command("import", imports, "--labeller", "agency")

    def command(self, *args: object) -> str:
        return labelsieve(*args, "--state", self.state)

    def _is_ready(self) -> bool:
        try:
            return http_get(self.port, "/sign-in")[0] == 200
        except (OSError, HTTPException):
            return False


class OnKafka(DeskProcess):
    """What `Run` does, done by the services on Kafka. The file's rows go to the events topic."""

    def __init__(
        self,
        kafka: Kafka,
        redis: Redis,
        folder: Path,
        file: Path,
        *args: str | Path,
        imports: Path | None = None,
    ) -> None:
        options = dict(zip(args[::2], args[1::2], strict=True))
        task = tomllib.loads(Path(options["--task"]).read_text()) if "--task" in options else {}
        task["name"] = f"desk-{uuid.uuid4().hex[:8]}"
        if "--classes" in options:
            task["classes"] = str(options["--classes"]).split(",")
        for role, option in (("labeller", "--labels"), ("expert", "--expert-labels")):
            if option in options:
                task.setdefault("budget", {})[role] = {"total": int(str(options[option]))}
        self._task = folder / "on-kafka.toml"
        self._task.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in task.items()))
        env = {"LABELSIEVE_KAFKA": kafka.bootstrap, "LABELSIEVE_REDIS": redis.url}
        self._env = env | {"LABELSIEVE_DESK_DATA": str(folder / "desk")}
        super().__init__(folder, "desk", ["serve", "desk", "--task", self._task], self._env)
        kinds = ["learner", *["llm-labeller"] * ("labellers" in task)]
        self._others = [
            Service(folder, kind, ["serve", kind, "--task", self._task], self._env) for kind in kinds
        ]
        self._topic = kafka.bootstrap, f"{task['name']}.events"
        self._file, self._imports = file, imports

    def __enter__(self) -> Self:
        with ExitStack() as self._running:
            for service in (*self._others, self):
                self._running.callback(service.start(wait=False).stop)
            for service in (*self._others, self):
                service.wait_ready()
            if self._imports:
                self.command("import", self._imports, "--labeller", "agency")
            self.more_events(map(json.loads, self._file.read_text().splitlines()))
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def more_events(self, rows: Iterable[object]) -> None:
        with ThreadPoolExecutor(1) as thread:  # Playwright occupies this thread's event loop.
            thread.submit(write_topic, *self._topic, rows).result()

    def command(self, *args: object) -> str:
        return labelsieve(*args, "--task", self._task, env=self._env)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


def sign_in(page: Page, url: str, name: str, password: str) -> Page:
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/queue/*")
    return page


def eventually(find: Callable[[], object], wanted: object) -> None:
    """Wait until `find` returns what is wanted. On Kafka, a saved answer takes a moment to arrive."""
    until(lambda: find() == wanted, repr(wanted))


def shown(page: Page) -> str:
    """The text of the question on the screen, once the page takes an answer to it."""
    expect(page.locator("#desk[aria-busy=false] #work:not(.blocked, .loading) #event")).to_be_visible()
    return page.locator("#event .text").last.text_content() or ""


def press(page: Page, key: str) -> None:
    """Press a key that leaves the question, and wait until the page takes keys again."""
    page.keyboard.press(key)
    expect(page.locator("#desk")).to_have_attribute("aria-busy", "false")


@contextmanager
def tls_proxy(folder: Path, upstream: str, prefix: str) -> Iterator[str]:
    """Yields the URL of `upstream` over TLS under `prefix`. No link, cookie or redirect is rewritten."""
    key, certificate = folder / "proxy.key", folder / "proxy.crt"
    request = shlex.split("openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1")
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    started: Future[int] = Future()
    finished: Future[None] = Future()

    async def forward(request: web.Request) -> web.Response:
        url = upstream + request.raw_path.removeprefix(prefix)
        sent = {"headers": request.headers, "data": await request.read(), "allow_redirects": False}
        try:
            async with (
                ClientSession(cookie_jar=DummyCookieJar()) as client,
                client.request(request.method, url, **sent) as reply,
            ):
                return web.Response(status=reply.status, headers=reply.headers, body=await reply.read())
        except ClientError:
            return web.Response(status=502, text="Bad gateway")

    async def serve() -> None:
        app = web.Application()
        app.router.add_route("*", prefix + "/{path:.*}", forward)
        server = TestServer(app)
        await server.start_server(ssl=tls)
        started.set_result(server.port)
        await asyncio.wrap_future(finished)
        await server.close()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, serve())
        try:
            yield f"https://127.0.0.1:{started.result(PATIENCE_SECONDS)}{prefix}/"
        finally:
            finished.set_result(None)
