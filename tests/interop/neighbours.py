"""The real programs around labelsieve, as `make interop` installs them. All listen on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import httpx

from deploy.stack import Process
from deploy.stack.web import http_get

TOOLS = Path(__file__).resolve().parents[2] / ".venv/interop"
JVM = ("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


class WebServer(Process):
    ready_page = "/"

    @property
    def url(self):
        return f"http://{self.address}"

    def _is_ready(self):
        with suppress(OSError, HTTPException):
            return http_get(self.port, self.ready_page)[0] == 200
        return False


class Postgres(Process):
    """It does not run as root, so there it runs as nobody, in a folder that nobody can reach."""

    def __init__(self, folder):
        super().__init__(folder, "postgres", None)
        self._data = tempfile.TemporaryDirectory()
        self._as_user = []
        if os.geteuid() == 0:
            shutil.chown(self._data.name, "nobody")
            self._as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]

    def sql(self, statements):
        login = ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]
        command = [TOOLS / "conda/bin/psql", *login, "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--quiet"]
        subprocess.run(command, input=statements, text=True, check=True)

    def stop(self):
        super().stop()
        self._data.cleanup()

    def _prepare(self):
        programs, data = TOOLS / "conda/bin", f"--pgdata={self._data.name}"
        create = [programs / "initdb", data, "--username=postgres", "--auth=trust", "--no-sync", "-E", "UTF8"]
        subprocess.run([*self._as_user, *create], check=True, cwd="/", stdout=subprocess.DEVNULL)
        settings = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories="]
        return [
            *self._as_user,
            programs / "postgres",
            "-D",
            self._data.name,
            *settings,
            "--wal_level=logical",
        ]

    def _is_ready(self):
        return self._has_logged("ready to accept connections")


class Connect(WebServer):
    """One worker of Kafka Connect, with Debezium."""

    ready_page = "/health"

    def __init__(self, folder, kafka):
        super().__init__(folder, "connect", None)
        self._kafka = kafka

    def capture(self, name, postgres, table, settings=()):
        """Debezium's defaults, but for `settings`. Returns the table's topic."""
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": postgres.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "topic.prefix": name,
            "table.include.list": f"public.{table}",
            "topic.creation.default.partitions": 2,
            "topic.creation.default.replication.factor": 1,
            **dict(settings),
        }
        httpx.put(f"{self.url}/connectors/{name}/config", json=config, timeout=120).raise_for_status()
        return f"{name}.public.{table}"

    def _prepare(self):
        settings = {
            "bootstrap.servers": self._kafka.bootstrap,
            "listeners": self.url,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": self.folder / "connect.offsets",
            "plugin.discovery": "service_load",
        }
        file = self.folder / "connect.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        quiet, main = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "cli.ConnectStandalone"
        return [*JVM, quiet, "-cp", TOOLS / "connect/*", f"org.apache.kafka.connect.{main}", file]


class Apicurio(WebServer):
    """A Schema Registry. `api` is its Confluent interface."""

    ready_page = "/health/ready"

    def __init__(self, folder):
        super().__init__(folder, "registry", None)
        self.api = f"{self.url}/apis/ccompat/v6"

    def _prepare(self):
        address = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        return [*JVM, *address, "-jar", TOOLS / "registry/target/registry-1-runner.jar"]


class LabelStudio(WebServer):
    """With no telemetry, crash reports or version checks."""

    ready_page = "/health"
    PASSWORD = "a password for tests"

    def __init__(self, folder):
        off = dict.fromkeys(("COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"), "false")
        off |= dict.fromkeys(("SENTRY_DSN", "FRONTEND_SENTRY_DSN"), "")
        home = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME", "LABEL_STUDIO_BASE_DATA_DIR"), str(folder))
        super().__init__(folder, "label-studio", None, off | home | {"FEATURE_FLAGS_OFFLINE": "true"})

    def sign_up(self, email):
        """A new user's session, as their browser has it."""
        session = httpx.Client(base_url=self.url, timeout=60)
        session.get("/user/signup/").raise_for_status()
        form = {
            "email": email,
            "password": self.PASSWORD,
            "csrfmiddlewaretoken": session.cookies["csrftoken"],
        }
        assert session.post("/user/signup/", data=form | {"how_find_us": "Other"}).is_redirect
        session.headers["X-CSRFToken"] = session.cookies["csrftoken"]
        return session

    def _prepare(self):
        address = ["--internal-host", "127.0.0.1", "--port", str(self.port)]
        return [TOOLS / "label-studio/bin/label-studio", "start", "--no-browser", *address]
