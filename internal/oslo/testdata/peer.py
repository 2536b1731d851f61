"""The real oslo.messaging as a peer, driven by one JSON command per line.

It serves the topic "python" and answers each command with one line of JSON.
"""

import json
import logging
import os
import sys
from typing import Any

import oslo_messaging
from oslo_config import cfg


class Endpoint:
    target = oslo_messaging.Target(version="1.4")

    def __init__(self) -> None:
        self.notes: list[str] = []

    def echo(self, context: dict[str, Any], **args: Any) -> dict[str, Any]:
        return {"admin": context.get("is_admin"), "args": args}

    def fail(self, context: dict[str, Any]) -> None:
        raise ValueError("no such thing")

    def note(self, context: dict[str, Any], text: str) -> None:
        self.notes.append(text)

    def noted(self, context: dict[str, Any]) -> list[str]:
        return sorted(self.notes)


def send(transport: oslo_messaging.Transport, command: dict[str, Any]) -> dict[str, Any]:
    client = oslo_messaging.RPCClient(transport, oslo_messaging.Target(**command["target"]), timeout=60)
    verb = client.cast if command["cast"] else client.call
    try:
        return {"result": verb({}, command["method"], **(command["args"] or {}))}
    except Exception as error:
        kind = getattr(error, "exc_type", type(error).__name__)
        return {"error": f"{kind}: {getattr(error, 'value', None) or str(error).splitlines()[0]}"}


def main() -> None:
    for expected in ("oslo_messaging.rpc.client", "oslo_messaging.rpc.server"):
        logging.getLogger(expected).disabled = True
    cfg.CONF([])
    oslo_messaging.set_transport_defaults("neutron")
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, os.environ["TRANSPORT_URL"])
    target = oslo_messaging.Target(topic="python", server="p1")
    oslo_messaging.get_rpc_server(transport, target, [Endpoint()], executor="threading").start()
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(send(transport, json.loads(line))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
