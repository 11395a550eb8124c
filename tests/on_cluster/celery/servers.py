"""Debian's Redis, and its nginx as the proxy that serves Airflow over TLS under a path."""

import contextlib
import subprocess

from tests.support.servers import free_port, listens, program, wait_for

# As in Airflow's own guide, the proxy passes the whole path on.
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log access.log;
  client_body_temp_path body;
  proxy_temp_path proxy;
  server {{
    listen {address} ssl;
    ssl_certificate tls.crt;
    ssl_certificate_key tls.key;
    location / {{ return 404; }}
    location {prefix}/ {{
      proxy_pass {upstream};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}
"""


@contextlib.contextmanager
def _running(command, host, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: server.poll() is not None or listens(host, port), command[0])
            assert server.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            server.kill()


@contextlib.contextmanager
def running_redis(folder):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
    with _running([*command, "--save", ""], "127.0.0.1", port):
        yield f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def running_proxy(folder, host, prefix, upstream):
    """Gives the public URL, and the file of the certificate to trust."""
    folder.mkdir()
    port = free_port()
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=company"]
    request += ["-addext", f"subjectAltName=IP:{host}", "-keyout", "tls.key", "-out", "tls.crt"]
    subprocess.run(request, cwd=folder, check=True, capture_output=True)
    (folder / "nginx.conf").write_text(
        NGINX.format(address=f"{host}:{port}", prefix=prefix, upstream=upstream)
    )
    command = [program("nginx", "/usr/sbin"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with _running(command, host, port):
        yield f"https://{host}:{port}{prefix}", folder / "tls.crt"
