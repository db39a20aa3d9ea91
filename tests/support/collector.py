"""A collector of OpenTelemetry spans over OTLP, on 127.0.0.1."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self):
        self.received = b""
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                # Protobuf messages that are joined end to end read as one.
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.received += body
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        """The attributes of each span with this name, and under "links" the ids of the traces it links to."""
        resources = ExportTraceServiceRequest.FromString(self.received).resource_spans
        spans = (span for own in resources for scope in own.scope_spans for span in scope.spans)
        return [
            {found.key: getattr(found.value, found.value.WhichOneof("value")) for found in span.attributes}
            | {"links": [link.trace_id.hex() for link in span.links]}
            for span in spans
            if span.name == name
        ]
