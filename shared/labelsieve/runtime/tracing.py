"""OpenTelemetry spans. They hold names and counts, and never anything of an event's content."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, Literal

from labelsieve.core.errors import TaskError
from labelsieve.runtime.extras import MissingExtraError

TRACE_HEADERS = ("traceparent", "tracestate")
"""The headers of the W3C's Trace Context."""
MAX_LINKS = 128
"""As many as OpenTelemetry keeps for a span by default."""

Attributes = dict[str, str | int]


def start_tracing(service: str, task: str) -> None:
    """Export spans over OTLP, if OpenTelemetry's standard variables name an endpoint."""

    def standard(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    if not standard("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    if standard("PROTOCOL") not in (None, "http/protobuf"):
        raise TaskError("OTEL_EXPORTER_OTLP_PROTOCOL: spans go as http/protobuf, usually to port 4318")
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise MissingExtraError(
            'OTEL_EXPORTER_OTLP_ENDPOINT needs the `tracing` extra; in a clone, run: pip install ".[tracing]"'
        ) from None
    ours = Resource.create({"service.name": f"labelsieve-{service}", "labelsieve.task": task})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def span(
    name: str, kind: Literal["CONSUMER", "CLIENT"], linked: Iterable[Mapping[str, str]] = ()
) -> Iterator[Attributes]:
    """A span around a block, which adds its attributes to the dictionary. `error.type` marks a failure.

    It links to the traces whose headers are in `linked`. Unless something in this process has set up
    OpenTelemetry, nothing is done and those are not read.
    """
    attributes: Attributes = {}
    trace: Any = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield attributes
        return
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    contexts = map(TraceContextTextMapPropagator().extract, islice(linked, MAX_LINKS))
    parents = (trace.get_current_span(context).get_span_context() for context in contexts)
    links = [trace.Link(parent) for parent in parents if parent.is_valid]
    # An exception's message may quote an event, so only its type is recorded.
    started = trace.get_tracer("labelsieve").start_span(name, kind=trace.SpanKind[kind], links=links)
    try:
        yield attributes
    except Exception as error:
        attributes["error.type"] = type(error).__name__
        raise
    finally:
        started.set_attributes(attributes)
        if "error.type" in attributes:
            started.set_status(trace.StatusCode.ERROR)
        started.end()
