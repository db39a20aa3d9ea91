"""The campaign's checks of payments, certificates and encoders fail when a safeguard is taken out."""

import os
from unittest import mock

import msgspec
import pytest

import labelsieve
from labelsieve.features.pretrained import key_of
from labelsieve.ledger.ledger import all_histories
from tests.campaign import CASCADES, CERTIFYING
from tests.support.checker import settled_violations
from tests.support.deployments import Deployment
from tests.support.waiting import until

BROKEN = {
    "a reply was paid for and lost, or paid for twice",
    "the certificate lacks an audit, or counts one twice",
    "the stored vectors are not those of the ledger's events",
}


@pytest.mark.parametrize("stream", ["images", "tuned"])
def test_the_checker_fails_for_each_safeguard_that_is_taken_out(kafka_server, redis_server, tmp_path, stream):
    options = CERTIFYING | CASCADES["agreeing"] | {"stream": stream, "cascade": True, "rate": 10}
    with Deployment(kafka_server, redis_server, {}, None).rig(tmp_path, **options) as rig:
        rig.services.remove(rig.learners.pop())
        rig.learners[0].fault = "when-told,leave_an_audit_out,keep_erased_encodings"
        rig.llm_labellers[0].fault = "pay_for_every_call_twice"
        rig.start()
        until(lambda: rig.total("audits_answered") >= 3, "some audits")
        events, expected = [history.event for page in all_histories(rig.store) for history in page], BROKEN
        if stream == "tuned":
            tuned_on = msgspec.msgpack.decode(until(lambda: rig.store.get("tuned_encoder"), "tuning"))[2]
            events = [event for event in events if key_of(event.data["text"]) in tuned_on]
            expected = BROKEN | {"the tuned encoder holds a text that the ledger lacks"}
        with mock.patch.dict(os.environ, rig.env), labelsieve.maintain(rig.task) as task:
            assert task.erase("id", events[0].id).in_ledger == 1
        assert settled_violations(rig, timeout=3).keys() >= expected
