"""Client certificates, OAUTHBEARER and client settings, against a broker that demands them."""

import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from deploy.stack import Kafka, KafkaSecurity
from deploy.stack.secrets import Certificates
from tests.support.checker import settled_violations
from tests.support.command import run
from tests.support.deployments import Deployment
from tests.support.tokens import AUDIENCE, CLIENT, SECRET, TokenServer
from tests.support.waiting import until

TOKEN_SECONDS = 10
OAUTH = "org.apache.kafka.common.security.oauthbearer"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Its SSL listener wants a certificate. SASL_SSL wants a token, and hangs up when that expires."""
    folder = tmp_path_factory.mktemp("kafka")
    (clients := Certificates(folder / "clients")).create()
    with TokenServer(TOKEN_SECONDS) as tokens:
        (keys := folder / "keys.json").write_text(tokens.key_set())
        oauth = "listener.name.sasl_ssl.oauthbearer"
        settings = {
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": clients.ca_file,
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{oauth}.sasl.jaas.config": f"{OAUTH}.OAuthBearerLoginModule required;",
            f"{oauth}.sasl.server.callback.handler.class": f"{OAUTH}.OAuthBearerValidatorCallbackHandler",
            f"{oauth}.connections.max.reauth.ms": 3_600_000,
            "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
            # The default validator of Kafka 4.1.1 checks no signature.
            "sasl.oauthbearer.jwt.validator.class": f"{OAUTH}.BrokerJwtValidator",
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "group.min.session.timeout.ms": 5000,
        }
        kafka = Kafka(folder, security=KafkaSecurity("unused", "unused"), settings=settings)
        kafka.env["JAVA_TOOL_OPTIONS"] = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}"
        with kafka:
            yield SimpleNamespace(kafka=kafka, tokens=tokens, certificate=clients.server_file)


@pytest.fixture
def rig_with(broker, redis_server, tmp_path):
    def rig(listener, **settings):
        env = {f"LABELSIEVE_KAFKA_{name}": str(value) for name, value in settings.items()}
        env |= {"LABELSIEVE_KAFKA": broker.kafka.listeners[listener]}
        env |= {"LABELSIEVE_KAFKA_CA": str(broker.kafka.ca_file)} if "SSL" in listener else {}
        made = Deployment(broker.kafka, redis_server, env, None).rig(tmp_path)
        made.services.remove(made.learners.pop())
        return made

    return rig


def refusal(rig):
    return run("init", "--topic", "any", env=rig.env, code=1).output


def test_a_client_certificate(broker, rig_with, tmp_path):
    key = tmp_path / "key.pem"
    encrypt = [
        "openssl",
        "pkey",
        "-in",
        broker.certificate,
        "-out",
        key,
        "-aes256",
        "-passout",
        "pass:sesame",
    ]
    subprocess.run(encrypt, check=True)
    with rig_with("SSL", CERT=broker.certificate, KEY=key, KEY_PASSWORD="sesame") as rig:
        rig.start()
        assert settled_violations(rig) == {}
    assert "has no topic 'any'" in refusal(rig_with("SSL", CERT=broker.certificate))
    assert "_KEY_PASSWORD" in refusal(rig_with("SSL", CERT=broker.certificate, KEY=key))
    (strangers := Certificates(tmp_path / "strangers")).create()
    for wrong in ({}, {"CERT": strangers.server_file}):
        assert "check LABELSIEVE_KAFKA, the login" in refusal(rig_with("SSL", **wrong))


def test_tokens_are_renewed_and_their_endpoint_may_be_away(broker, rig_with):
    tokens = broker.tokens
    login = {"TOKEN_URL": tokens.url, "USER": CLIENT, "PASSWORD": SECRET, "SCOPE": "read write"}
    with rig_with("SASL_SSL", **login, EXTENSIONS="logicalCluster=one") as rig:
        rig.start()
        time.sleep(TOKEN_SECONDS + 1)
        rig.wait_for_progress()
        tokens.failing = 503
        try:
            until(lambda: "Kafka" in rig.learners[0].problems(), "the last token to expire")
        finally:
            tokens.failing = None
        rig.wait_for_progress()
        assert settled_violations(rig) == {}
        assert not any(
            secret in s.log_text() for s in rig.services for secret in (SECRET, tokens.token()[:30])
        )
    assert {form["scope"] for form in tokens.granted} == {"read write"}
    assert "token endpoint refused with HTTP 401" in refusal(
        rig_with("SASL_SSL", **login | {"PASSWORD": "no"})
    )


def test_a_token_from_a_file_that_something_else_renews(broker, rig_with, tmp_path):
    def renewed():
        (tmp_path / "next").write_text(broker.tokens.token() + "\n")
        return (tmp_path / "next").replace(tmp_path / "token")

    with rig_with("SASL_SSL", TOKEN_FILE=renewed()) as rig:
        rig.start(wait=False)
        until(
            lambda: renewed() and rig.total("events") > 2 * TOKEN_SECONDS * rig.task.simulation.rate, "events"
        )
        assert rig.total("labeller_answers")
    with TokenServer() as forger:
        assert "check LABELSIEVE_KAFKA, the login" in refusal(rig_with("SASL_SSL", TOKEN=forger.token()))


def test_client_settings_reach_the_broker(broker, rig_with, tmp_path):
    (options := tmp_path / "client.properties").write_text(
        "# For a managed service\nclient.id=ours\nsession.timeout.ms = 45000\n"
        "max.message.bytes=8000000\ncompression.type=zstd\n"
    )
    bootstrap = broker.kafka.bootstrap
    with (
        rig_with("PLAINTEXT", OPTIONS_FILE=options) as rig,
        closing(KafkaAdminClient(bootstrap_servers=bootstrap)) as admin,
    ):
        rig.start()
        (group,) = admin.describe_groups([rig.topic("trainer")]).values()
        assert [member["client_id"] for member in group["members"]] == ["ours"]
        topics = admin.describe_configs([ConfigResource("topic", rig.topic("answers"))])["topic"]
        assert topics[rig.topic("answers")]["max.message.bytes"]["value"] == "8000000"
        log = next((broker.kafka.folder / "kafka-data" / f"{rig.topic('questions')}-0").glob("*.log"))
        assert b"\x28\xb5\x2f\xfd" in log.read_bytes(), "no zstd frame"


def test_a_session_that_the_broker_refuses_is_named(rig_with):
    with rig_with("PLAINTEXT", OPTIONS="session.timeout.ms=2000") as rig:
        learner = rig.learners[0].start(wait=False)
        assert learner.wait() == 1
        assert "session.timeout.ms" in learner.log_text().splitlines()[-1]
