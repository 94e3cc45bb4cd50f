import subprocess

import pytest

from tests.backends import Redis, free_port, program
from workers.broker import Broker
from workers.errors import SetupError
from workers.outages import Away
from workers.settings import Settings


def test_rediss_takes_only_a_trusted_certificate_of_the_right_name(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = {"port": port, "cert-file": certificate, "key-file": key, "auth-clients": "no"}
    redis = Redis(["--save", "", *(word for name, value in tls.items() for word in (f"--tls-{name}", value))])

    def check(host, query=""):
        Broker(Settings(data_dir=tmp_path, broker_url=f"rediss://{host}:{port}/0{query}")).check()

    check("127.0.0.1", f"?ssl_ca_certs={certificate}")
    check("127.0.0.1", "?ssl_cert_reqs=none")
    for host, query in ("127.0.0.1", ""), ("localhost", f"?ssl_ca_certs={certificate}"):
        with pytest.raises(Away, match="CERTIFICATE_VERIFY_FAILED"):
            check(host, query)
    with pytest.raises(SetupError, match="ssl_cert_reqs"):
        check("127.0.0.1", "?ssl_cert_reqs=yes")
    redis.kill()
