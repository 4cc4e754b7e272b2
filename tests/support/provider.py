"""A model's server on loopback that keeps its own bill, as a paid provider does.

    with Provider() as provider:
        provider.reply = lambda request: "text"      # by default it repeats the last message
        provider.faults.extend(["429", "cut"])       # what befalls the next requests
        experiment = {"models": {"main": provider.table()}, …}

It serves Chat Completions, Responses and Messages. A reply of `{"tool": …, "arguments": …}` calls
a tool. It counts a token for every 4 bytes of text.

A fault is an HTTP status, which is not billed, or one of these, which are:
  stall    half of the reply, and then silence
  trickle  keep-alive bytes for ever
  cut      half of the reply, and then the connection drops
  early    half of a stream, which then ends cleanly
  error    half of a stream, and then an error event
  mute     the whole reply, without usage
  hold     the whole reply, once `release` has been called
  pause    half of the reply, and the rest once `release` has been called
"""

import contextlib
import json
import threading
from collections import deque
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from explore_cluster.models.gateway import scripted
from explore_cluster.models.gateway.apis import APIS
from explore_cluster.models.reply import Reply, tool_call
from explore_cluster.runs.caps import Tokens

KEY_VARIABLE = "TEST_PROVIDER_KEY"
KEY = "sk-test-7f3a9c1e5b8d2046"
USD_PER_MILLION_INPUT, USD_PER_MILLION_OUTPUT = Decimal("1.1"), Decimal("4.4")
_IMAGE_TOKENS = 85
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def tokens_in(text):
    return -(-len(text.encode()) // 4)


def texts_of(request):
    """The text of each message, or of each of its parts. An image gives None."""
    given = request.get("messages", request.get("input"))
    messages = [{"content": given}] if isinstance(given, str) else given
    contents = [each.get("content") or each.get("output") or "" for each in messages]
    parts = [[{"text": each}] if isinstance(each, str) else each for each in contents]
    return [part.get("text", part.get("content")) for listed in parts for part in listed]


class Provider:
    def __init__(self, *, key=None, context=None):
        """With `key` it refuses every other. `context` is the most tokens that it takes."""
        self.key, self.context = key, context
        self.reply = lambda request: f"You said: {texts_of(request)[-1]}"
        self.faults = deque()
        self.usage = {}
        """More fields for each reply's usage."""
        self.fields = {}
        """More fields for each reply, or for each event of a stream."""
        self.retry_after = "0"
        self.outage = None
        """`(status, error, headers)`, with which every request that has no fault is refused."""
        self.digest = None
        """Of its weights. If set, it lists its model as Ollama does."""
        self.requests, self.authorizations, self.headers = [], [], []
        self.bill = Decimal(0)
        self.input_tokens = self.output_tokens = self.billed_calls = self.held = 0
        self._lock, self._released, self._closed = (
            threading.Lock(),
            threading.Event(),
            threading.Event(),
        )
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def table(self, **fields):
        """A `[models.X]` table with this provider's prices. A field given as None is left out."""
        usual = {
            "base_url": self.url,
            "model": "loopback-1",
            "api_key_env": KEY_VARIABLE if self.key else None,
            "max_output_tokens": 64,
            "usd_per_million_input": float(USD_PER_MILLION_INPUT),
            "usd_per_million_output": float(USD_PER_MILLION_OUTPUT),
        }
        return {name: value for name, value in (usual | fields).items() if value is not None}

    def run_dry_after(self, calls):
        """Answer 402 once so many calls have been billed, until `outage` is cleared."""
        usual = self.reply

        def reply(request):
            if self.billed_calls + 1 >= calls:
                self.outage, self.reply = (402, {"message": "Insufficient credits"}, {}), usual
            return usual(request)

        self.reply = reply

    def release(self):
        self._released.set()

    def hold_again(self):
        self._released.clear()

    def _take(self, request, authorization):
        with self._lock:
            self.requests.append(request)
            self.authorizations.append(authorization)
            return self.faults.popleft() if self.faults else None

    def _charge(self, prompt, output, fault):
        with self._lock:
            self.bill += (prompt * USD_PER_MILLION_INPUT + output * USD_PER_MILLION_OUTPUT) / 10**6
            self.input_tokens += prompt
            self.output_tokens += output
            self.billed_calls += 1
            self.held += fault == "hold"
            return f"reply-{self.billed_calls}"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill callers.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        digest = self.server.provider.digest
        if self.path != "/api/tags" or not digest:
            self._refuse(404, "no such route")
            return
        self._begin(200, "application/json")
        listed = {"name": "loopback-1:latest", "digest": digest}
        self._send(json.dumps({"models": [listed]}).encode())
        self._send(b"")

    def do_POST(self):
        provider, authorization = self.server.provider, self.headers["Authorization"]
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError
        request = json.loads(content)
        provider.headers.append(self.headers)
        fault = provider._take(request, authorization)
        limit = next(request[name] for name in _OUTPUT_LIMITS if name in request)
        prompt = sum(
            _IMAGE_TOKENS if t is None else 4 + tokens_in(str(t)) for t in texts_of(request)
        )
        if (api := APIS.get(self.path.removeprefix("/v1/"))) is None:
            self._refuse(404, "no such route")
        elif provider.key and authorization != f"Bearer {provider.key}":
            self._refuse(401, f"Incorrect API key provided: {authorization.partition(' ')[2]}")
        elif fault and fault.isdigit():
            self._refuse(int(fault), f"not now, {authorization}")
        elif outage := not fault and provider.outage:
            self._send_error(*outage)
        elif provider.context and prompt + limit > provider.context:
            self._refuse(400, f"This model's maximum context length is {provider.context} tokens.")
        elif request.get("tools") or api.path != "chat/completions":
            used = Tokens(input=prompt, output=min(limit, 9))
            self._answer_as(api, request, fault, provider.reply(request), used)
        else:
            whole = provider.reply(request)
            text = whole.encode()[: 4 * limit].decode(errors="ignore")
            usage = {"prompt_tokens": prompt, "completion_tokens": tokens_in(text)} | provider.usage
            about = {"id": provider._charge(prompt, tokens_in(text), fault)} | provider.fields
            finish = {"finish_reason": "stop" if text == whole else "length"}
            self._answer(request, fault, about, text, finish, None if fault == "mute" else usage)

    def _answer_as(self, api, request, fault, said, used):
        name = self.server.provider._charge(used.input, used.output, fault)
        reply = Reply(text="", usage=used, cost_usd=0, finish_reason="stop", response_id=name)
        if isinstance(said, dict):
            reply.tool_calls = [tool_call(name, said["tool"], json.dumps(said["arguments"]))]
            reply.finish_reason = "tool_calls"
        else:
            reply.text = said
        if request.get("stream"):
            first, *rest = scripted.streamed_reply(api, reply)
            self._deliver(request, fault, first, b"".join(rest))
        else:
            body = scripted.whole_reply(api, reply)
            self._deliver(request, fault, body[:20], body[20:])

    def _answer(self, request, fault, about, text, finish, usage):
        if request.get("stream"):
            halves = text[: len(text) // 2], text[len(text) // 2 :]
            events = [{"choices": [{"delta": {"content": half}}]} for half in halves]
            events.append({"choices": [{"delta": {}} | finish]})
            if request.get("stream_options", {}).get("include_usage"):
                events.append({"choices": [], "usage": usage})
            first, *rest = [_event(about | event) for event in events]
            rest = b"".join(rest) + b"data: [DONE]\n\n"
        else:
            choice = {"message": {"role": "assistant", "content": text}} | finish
            body = json.dumps(about | {"choices": [choice], "usage": usage}).encode()
            first, rest = body[:20], body[20:]
        self._deliver(request, fault, first, rest)

    def _deliver(self, request, fault, first, rest):
        provider = self.server.provider
        if fault == "hold":
            provider._released.wait()
        self._begin(200, "text/event-stream" if request.get("stream") else "application/json")
        self._send(first)
        if fault == "pause":
            provider._released.wait()
        if fault == "stall":
            provider._closed.wait()
        while fault == "trickle" and not provider._closed.wait(0.02):
            self._send(b": working\n\n")
        if fault in ("stall", "trickle", "cut"):
            raise ConnectionError
        if fault == "error":
            self._send(_event({"error": {"code": 502, "message": "the model fell over"}}))
        elif fault != "early":
            self._send(rest)
        self._send(b"")

    def _refuse(self, status, message):
        waiting = {"Retry-After": self.server.provider.retry_after} if status >= 429 else {}
        self._send_error(status, {"message": message}, waiting)

    def _send_error(self, status, error, headers):
        self._begin(status, "application/json", headers)
        self._send(json.dumps({"error": error}).encode())
        self._send(b"")

    def _begin(self, status, kind, headers=()):
        self.send_response(status)
        usual = {"Content-Type": kind, "Transfer-Encoding": "chunked"}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


def _event(fields):
    return b"data: %s\n\n" % json.dumps(fields).encode()
