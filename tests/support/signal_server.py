"""The signal's side of Clusterman's socket protocol, written from its description and as naive as the original."""

import contextlib
import json
import socket
import struct
import threading
import time


class SignalServer:
    """`reply` is bytes, a list of pieces to send apart, or None to hang."""

    def __init__(self, address, reply=b'{"Resources": {}}', *, ack=b"\x01", close_after_reply=False):
        self.reply, self.ack, self.close_after_reply = reply, ack, close_after_reply
        self.greetings, self.payloads = [], []
        self._stopped = threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address.replace("@", "\0", 1) if address.startswith("@") else address)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def ask(self, **resources):
        self.reply = json.dumps({"Resources": resources}).encode()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stopped.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection):
        with connection, contextlib.suppress(OSError):
            self.greetings.append(connection.recv(4096))
            while length := connection.recv(4):
                connection.sendall(b"\x01")
                self.payloads.append(connection.recv(struct.unpack(">I", length)[0], socket.MSG_WAITALL))
                if self.reply is None:
                    self._stopped.wait()
                    return
                pieces = [self.ack, *self.reply] if isinstance(self.reply, list) else [self.ack + self.reply]
                for piece in pieces:
                    connection.sendall(piece)
                    time.sleep(0.01)
                if self.close_after_reply:
                    return
