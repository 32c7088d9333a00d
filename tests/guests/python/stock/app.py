import os
import socket

import wit_world


def outcome(attempt):
    try:
        attempt()
    except OSError:
        return "refused"
    return "allowed"


class WitWorld(wit_world.WitWorld):
    def echo(self, text):
        return text

    def escape(self, path, port):
        return [
            outcome(lambda: os.open(path, os.O_RDONLY)),
            outcome(lambda: socket.socket().connect(("127.0.0.1", port))),
            os.environ.get("PATH", "no environment"),
        ]
