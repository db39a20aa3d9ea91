"""A stand-in for an OpenAI-compatible server, on 127.0.0.1."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY, KEY_VARIABLE = "sk-stand-in-7f3a9c", "STAND_IN_KEY"


def completion(content, finish_reason="stop", **message):
    usage = {"prompt_tokens": 50, "completion_tokens": 5}
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": usage}, {}


def error(status, message="no", kind="error", **headers):
    body = {"error": {"message": message, "type": kind, "code": None}}
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


class Endpoint:
    """Labels each event by `rule`, after the replies in `script` and unless it is `failing`.

    A `provider` sees each request first, and may return a reply of its own.
    """

    def __init__(self, rule):
        self.rule, self.script, self.failing, self.delay = rule, deque(), None, 0.0
        self.provider = lambda request: None
        self.requests, self.headers, self.times = [], [], []
        self.most_at_once = self._at_once = 0
        self._lock = threading.Lock()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(ConnectionError, json.JSONDecodeError):
                    request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                    status, body, headers = endpoint._reply(request, self.headers)
                    self.send_response(status)
                    for name, value in {"Content-Type": "application/json", **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def events(self):
        return [json.loads(request["messages"][-1]["content"]) for request in self.requests]

    def table(self, **keys):
        """For the task's [labellers.NAME]."""
        return {"url": self.url, "model": "stand-in", "total": 1000, **keys}

    def _reply(self, request, headers):
        with self._lock:
            self.requests.append(request)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            self.times.append(time.monotonic())
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            reply = self.script.popleft() if self.script else self.failing or self.provider(request)
        time.sleep(self.delay)
        with self._lock:
            self._at_once -= 1
        content = request["messages"][-1]["content"]
        event = json.loads(content) if isinstance(content, str) else content
        return reply or completion(json.dumps({"label": self.rule(event)}))
