#!/usr/bin/env python3
"""Creates a network and a port on each of some hosts in one request, and waits until the ports work.

    python3 examples/python/control_plane.py --url nats://client:secret@192.0.2.1:4222 h1 h2

Then, on each host:

    ovsagentd plug vm-h1 --netns vm

It needs only Python 3.9. For that, Connection speaks the little of NATS that a request takes. A real control plane would
use a NATS library in its place, which also brings TLS and reconnects.
"""

from __future__ import annotations

import argparse
import json
import socket
import sys
import uuid
from typing import Any
from urllib.parse import unquote, urlsplit

Json = dict[str, Any]

ATTEMPTS = 3
# An instance can take this many seconds beyond a request's own timeout.
GRACE = 10


class APIError(Exception):
    """A failure that the API reported."""

    def __init__(self, error: Json) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.retry: bool = error.get("retry", False)


class Connection:
    """A connection to a NATS server, for one request at a time."""

    def __init__(self, url: str, timeout: float) -> None:
        server = urlsplit(url)
        self.socket = socket.create_connection((server.hostname, server.port or 4222), timeout)
        self.input = self.socket.makefile("rb")
        options: Json = {"verbose": False, "headers": True, "no_responders": True}
        if server.password:
            options.update({"user": unquote(server.username or ""), "pass": unquote(server.password)})
        elif server.username:
            options["auth_token"] = unquote(server.username)
        self.input.readline()  # The server's INFO.
        self.socket.sendall(f"CONNECT {json.dumps(options)}\r\n".encode())

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def request(self, subject: str, body: bytes) -> bytes:
        inbox = f"_INBOX.{uuid.uuid4().hex}"
        self.socket.sendall(f"SUB {inbox} 1\r\nPUB {subject} {inbox} {len(body)}\r\n".encode() + body + b"\r\n")
        while line := self.input.readline().decode():
            operation, *arguments = line.split()
            if operation == "PING":
                self.socket.sendall(b"PONG\r\n")
            elif operation == "-ERR":
                raise ConnectionError(line.strip())
            elif operation in ("MSG", "HMSG"):
                header_size = int(arguments[-2]) if operation == "HMSG" else 0
                message = self.input.read(int(arguments[-1]))
                if message.startswith(b"NATS/1.0 503"):
                    raise ConnectionError("nobody serves the API; start 'ovsagentd api'")
                return message[header_size:]
        raise ConnectionError("the server closed the connection")


def call_once(url: str, verb: str, request: Json, timeout: int) -> Json:
    connection = Connection(url, timeout + GRACE)
    try:
        reply: Json = json.loads(connection.request(f"ovsagentd.v1.{verb}", json.dumps(request).encode()))
    finally:
        connection.close()
    if "error" in reply:
        raise APIError(reply["error"])
    return reply


def call(url: str, verb: str, request: Json, timeout: int) -> Json:
    """Every request is safe to repeat, so one whose instance has stopped or died is simply sent again."""
    for _ in range(ATTEMPTS - 1):
        try:
            return call_once(url, verb, request, timeout)
        except socket.timeout:
            continue
        except APIError as error:
            if not error.retry:
                raise
    return call_once(url, verb, request, timeout)


def resources(hosts: list[str]) -> Json:
    """The segmentation id, the MTU, the MACs and the addresses are left to be allocated."""
    rules = [{"direction": "egress"}, {"direction": "ingress", "remote_group": "peers"}]
    return {
        "networks": [{"id": "green", "type": "vxlan", "subnets": [{"cidr": "10.2.0.0/24"}]}],
        "security_groups": [{"id": "peers", "rules": rules}],
        "ports": [
            {"id": "vm-" + host.replace(".", "-"), "network": "green", "host": host, "security_groups": ["peers"]}
            for host in hosts
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Create a network, and a port on each host.")
    parser.add_argument("--url", default="nats://127.0.0.1:4222", help="the NATS server")
    parser.add_argument("--timeout", type=int, default=60, help="seconds to wait for the ports")
    parser.add_argument("hosts", nargs="+")
    args = parser.parse_args()

    request = {"resources": resources(args.hosts), "wait": True, "timeout": f"{args.timeout}s"}
    try:
        reply = call(args.url, "apply", request, args.timeout)
    except (APIError, OSError) as error:
        sys.exit(str(error))
    for port in reply["resources"]["ports"]:
        print(f"{port['id']} is up on {port['host']} with {port['mac']} and {port['ips'][0]}")


if __name__ == "__main__":
    main()
