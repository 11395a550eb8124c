"""A MoE's job with --check, from a Hub to S3, with and without latency: python -m benchmarks.quantizer_latency

The checkpoint has as many tensors as Qwen3-30B-A3B, each far smaller, so that requests weigh the most.
"""

import argparse
import contextlib
import http.client
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.quantizer_workload import quantizer, timed, verdict
from tests.support.hub import running_hub
from tests.support.models import tiny_model
from tests.support.servers import running_minio

REPO = "benchmark/moe"


@contextlib.contextmanager
def delayed(url: str, seconds: float, methods: list[str]) -> Iterator[str]:
    """The address of a proxy for `url` that holds each request back, and adds its method to `methods`."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self) -> None:
            methods.append(self.command)
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            time.sleep(seconds)
            with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                data = answer.read()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_PUT = do_POST = do_DELETE = forward

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--latency", type=float, default=0.03, help="seconds added to each request")
    options = parser.parse_args()
    seconds = []
    with tempfile.TemporaryDirectory() as folder, running_minio() as minio:
        sizes = {"num_hidden_layers": options.layers, "num_experts": 128, "moe_intermediate_size": 32}
        source = tiny_model(Path(folder, "source"), "qwen3_moe", shards=16, **sizes)
        for latency in (0, options.latency):
            methods: list[str] = []
            with (
                running_hub({REPO: source}) as hub,
                delayed(hub.url, latency, methods) as hub_url,
                delayed(minio.environment["AWS_ENDPOINT_URL"], latency, methods) as s3_url,
            ):
                places = {"HF_ENDPOINT": hub_url, "AWS_ENDPOINT_URL": s3_url, "HF_HOME": folder}
                command = quantizer(REPO, f"s3://{minio.new_bucket()}/job", "w8a8")
                job = timed(*command, "--check", environment=hub.environment | minio.environment | places)
            print(
                f"{latency * 1000:3.0f} ms  {job}, {methods.count('GET')} GETs of {len(methods)} requests",
                flush=True,
            )
            seconds.append(job.seconds)
    return 0 if verdict("with latency over without", seconds[1] / seconds[0], 1.3) else 1


if __name__ == "__main__":
    sys.exit(main())
