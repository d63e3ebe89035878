"""Who may reach a server, and the settings that it refuses to start with."""

import subprocess
import sys
from unittest.mock import Mock

import grpc
import pytest
import trustme
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

import anyshape
from anyshape.service.server.settings import Settings
from support.servers import Server

GUARDS = {"tls_cert": "cert.pem", "tls_key": "key.pem", "token_file": "tokens"}


def negate(x):
    return -x


def test_tls_and_tokens(tmp_path, empty_cache, monkeypatch):
    authority, stranger = trustme.CA(), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "tokens").write_bytes(b"\xef\xbb\xbfold-token\r\n\r\nnew-token\r\n")
    options = ["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--token-file", "tokens"]
    pem = authority.cert_pem.bytes()
    credentials = grpc.ssl_channel_credentials(pem)
    with Server(tmp_path, *options) as server:
        for token, tls in [("old-token", tmp_path / "ca.pem"), ("new-token", credentials)]:
            with anyshape.Client(server.address, token=token, tls=tls) as client:
                assert client.compile(negate, "f32[n]").cache_hit == (token == "new-token")

        for token, tls, code in [
            (None, pem, StatusCode.UNAUTHENTICATED),
            ("new-toke", pem, StatusCode.UNAUTHENTICATED),
            ("new-token", stranger.cert_pem.bytes(), StatusCode.UNAVAILABLE),
            ("new-token", None, StatusCode.UNAVAILABLE),
        ]:
            timeout = 60 if code is StatusCode.UNAUTHENTICATED else 1
            with anyshape.Client(server.address, token=token, tls=tls, timeout=timeout) as client:
                with pytest.raises(anyshape.ServiceError) as caught:
                    client.cache_stats()
                assert caught.value.code is code

        with grpc.secure_channel(server.address, credentials) as channel:  # probes have no token
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == health_pb2.HealthCheckResponse.SERVING

        monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "own"))
        monkeypatch.setenv("ANYSHAPE_SERVER", server.address)
        monkeypatch.setenv("ANYSHAPE_TOKEN", "new-token")
        monkeypatch.setenv("ANYSHAPE_TLS", str(tmp_path / "ca.pem"))
        assert anyshape.compile(negate, "f32[n]").cache_hit
        assert "new-toke" not in str(server.events("request"))


# These only make a `Settings`, which opens no socket.
@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "127.0.0.1.invalid:1"])
def test_listening_beyond_loopback_takes_both_guards_or_a_flag(address):
    for guards in ({}, GUARDS | {"token_file": None}, {"token_file": "tokens"}):
        with pytest.raises(anyshape.Error, match="--allow-insecure"):
            Settings(listen=address, **guards)
    with pytest.raises(anyshape.Error, match="--public-metrics"):
        Settings(metrics=address, **GUARDS)
    assert Settings(listen=address, **GUARDS).listen == address
    assert Settings(listen=address, allow_insecure=True).listen == address


def test_loopback_is_the_default_and_needs_no_guard():
    assert Settings().listen == "127.0.0.1:50051"
    for address in ("localhost:0", "[::1]:0", "127.1.2.3:0"):
        assert Settings(listen=address, metrics=address).listen == address


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--listen 50051", "expected HOST:PORT"),
        ("--listen {busy}", "the port is in use"),
        ("--metrics {busy}", "cannot serve metrics"),
        ("--workers 0", "--workers must be from 1"),
        ("--build-seconds nan", "--build-seconds must be"),
        ("--tls-cert blank", "both --tls-cert and --tls-key"),
        ("--tls-cert blank --tls-key blank", "not a certificate"),
        ("--token-file blank", "at least one token"),
        ("--token-file absent", "absent: No such file"),
    ],
)
def test_a_server_that_cannot_start_says_why(server, tmp_path, words, complaint):
    (tmp_path / "blank").write_text("\n")
    command = [sys.executable, "-m", "anyshape", "serve", "--listen", "127.0.0.1:0"]
    command += words.format(busy=server.address).split()
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith("anyshape: error: ")
    assert complaint in done.stderr


def test_comments_in_a_token_file_are_no_tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(b"#revoked\r\n  # Zo\xeb's team\r\nlive#1\r\n")
    assert Settings(token_file=str(path)).read_tokens() == ["live#1"]
    path.write_text("#revoked\n")
    with pytest.raises(anyshape.Error, match="at least one token"):
        Settings(token_file=str(path)).read_tokens()


FAR = "builds.invalid:50051"


@pytest.fixture
def channels(monkeypatch):
    """Stands in for gRPC's channels, so that nothing connects. A call names its kind of channel."""
    for kind in ("insecure", "secure"):
        channel = Mock(**{"unary_stream.side_effect": ConnectionError(f"called: {kind}")})
        monkeypatch.setattr(grpc, f"{kind}_channel", Mock(return_value=channel))


def test_beyond_loopback_tokens_and_code_need_tls_or_consent(channels, monkeypatch):
    with pytest.raises(anyshape.ServiceError, match=r"read the token.*allow_insecure=True"):
        anyshape.Client(FAR, token="secret")
    with pytest.raises(anyshape.ServiceError, match="replace the native code"):
        anyshape.Client(FAR).compile(negate, "f32[n]")
    with pytest.raises(ConnectionError, match="called"):
        anyshape.Client(FAR).capabilities()
    for options in ({"tls": True}, {"allow_insecure": True}):
        with pytest.raises(ConnectionError, match="called"):
            anyshape.Client(FAR, token="secret", **options).compile(negate, "f32[n]")
    with pytest.raises(anyshape.Error, match="True or False"):
        anyshape.Client(FAR, token="secret", allow_insecure="no")
    monkeypatch.setenv("ANYSHAPE_ALLOW_INSECURE", "1")
    anyshape.Client(FAR, token="secret")
    with pytest.raises(anyshape.ServiceError, match="read the token"):
        anyshape.Client(FAR, token="secret", allow_insecure=False)


@pytest.mark.parametrize(
    ("name", "setting", "result"),
    [
        *[("TLS", word, "called: secure") for word in ("1", "true", "True", "YES", "on")],
        *[("TLS", word, "has no TLS") for word in ("", "0", "false", "Off")],
        ("ALLOW_INSECURE", "1", "called: insecure"),
        ("ALLOW_INSECURE", "false", "has no TLS"),
        ("ALLOW_INSECURE", "maybe", "must be 1 or 0"),
    ],
)
def test_the_environment_means_what_it_says(
    channels, empty_cache, monkeypatch, name, setting, result
):
    monkeypatch.setenv("ANYSHAPE_SERVER", FAR)
    monkeypatch.setenv(f"ANYSHAPE_{name}", setting)
    with pytest.raises((anyshape.Error, ConnectionError), match=result):
        anyshape.compile(negate, "f32[n]")
