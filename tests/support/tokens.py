"""A stand-in for an OAuth server, on 127.0.0.1. Its tokens are signed, so a real broker can verify them."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT, SECRET, AUDIENCE = "sieve", "s3cret: & more", "kafka"


def _encoded(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class TokenServer:
    """Grants tokens that last `lifetime` seconds, unless `failing` is a status to reply with."""

    def __init__(self, lifetime=3600):
        self.lifetime, self.failing, self.granted = lifetime, None, []
        self._key = rsa.generate_private_key(65537, 2048)
        tokens = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
                known = list(map(unquote_plus, login.split(":"))) == [CLIENT, SECRET]
                status = tokens.failing or (
                    200 if known and form["grant_type"] == "client_credentials" else 401
                )
                self.send_response(status)
                self.end_headers()
                if status == 200:
                    tokens.granted.append(form)
                    grant = {"access_token": tokens.token(), "expires_in": tokens.lifetime}
                    self.wfile.write(json.dumps(grant).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"

    def token(self):
        now = round(time.time())
        claims = {"sub": CLIENT, "aud": AUDIENCE, "iat": now, "exp": now + self.lifetime}
        signed = f"{_encoded({'alg': 'RS256', 'kid': 'one'})}.{_encoded(claims)}"
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def key_set(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256, "big")
        return json.dumps({"keys": [{"kty": "RSA", "kid": "one", "n": _encoded(modulus), "e": "AQAB"}]})

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
