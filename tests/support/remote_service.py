"""An agent behind HTTP, traced by the OpenTelemetry SDK and its OTLP exporter. It has no Kensa."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self.server.before(text)
        self.parent = {} if text == "untraced" else {k.lower(): v for k, v in self.headers.items()}
        self.shift_ns = -3600 * 10**9 * (text == "slow_clock")
        with self.span("POST /chat", {}, extract(self.parent)):
            for tool in ("lookup", "refund", None):
                asked = {"type": "tool_call", "id": tool, "name": tool}
                part = asked if tool else {"type": "text", "content": "Refunded."}
                said = json.dumps([{"role": "assistant", "parts": [part]}])
                with self.span("chat", CHAT | {"gen_ai.output.messages": said}):
                    pass
                if tool:
                    call = {
                        "gen_ai.operation.name": "execute_tool",
                        "gen_ai.tool.name": tool,
                        "gen_ai.tool.call.id": tool,
                        "gen_ai.tool.call.arguments": json.dumps({"order": text}),
                        "gen_ai.tool.call.result": '{"done": true}',
                    }
                    with self.span(f"execute_tool {tool}", call):
                        pass
            body = json.dumps(f"Refunded {text}.").encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    @contextlib.contextmanager
    def span(self, name, attributes, context=None):
        began = time.time_ns() + self.shift_ns
        with self.server.tracer.start_as_current_span(
            name, context, attributes=attributes, start_time=began, end_on_exit=False
        ) as span:
            yield
        span.end(time.time_ns() + self.shift_ns)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def remote_service(collector, before=lambda text: None):
    """Gives its URL. `before` is called with each input."""
    exporter = OTLPSpanExporter(
        f"http://{collector}/v1/traces", compression=Compression.Gzip, timeout=2
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.tracer, server.before = provider.get_tracer("service"), before
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/chat"
        finally:
            server.shutdown()
            provider.shutdown()
