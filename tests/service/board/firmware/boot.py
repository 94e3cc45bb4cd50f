"""Makes MicroPython's Unix port look like CanMV's. The added modules are objects in the test's process."""

import binascii
import json
import os
import sys

_requests, _replies = open(int(os.getenv("REQUESTS")), "wb"), open(int(os.getenv("REPLIES")), "rb")  # noqa: SIM115


class Remote:
    def __init__(self, number):
        self._number = number

    def __getattr__(self, name):
        return ask("getattr", self, name)

    def __call__(self, *arguments, **keywords):
        return ask("call", self, arguments, keywords)


def forward(name):
    setattr(Remote, "__%s__" % name, lambda *operands: ask(name, *operands))


for _name in ("add", "sub", "mul", "truediv", "lt", "gt", "eq", "ne", "abs", "len", "getitem", "setitem"):
    forward(_name)


def packed(value):
    if isinstance(value, Remote):
        return {"remote": value._number}
    if isinstance(value, bytes):
        return {"bytes": binascii.hexlify(value).decode()}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, tuple):
        return {"tuple": [packed(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: packed(item) for key, item in value.items()}}
    return [packed(item) for item in value] if isinstance(value, list) else value


def ask(verb, *operands):
    _requests.write(json.dumps([verb, packed(list(operands))]).encode() + b"\n")
    size = int(_replies.read(10))
    reply = b""
    while len(reply) < size:
        reply += _replies.read(size - len(reply))
    return eval(reply, {"Remote": Remote, "fail": fail, "nan": float("nan"), "inf": float("inf")})


def fail(error):
    raise error


class Os:
    def __getattr__(self, name):
        return getattr(os, name)

    def uname(self):
        return ("rt-smart", "", "", "", ask("name"))


for _name in ask("modules"):
    sys.modules[_name] = ask("module", _name)
for _name in ("sdcard", "data"):
    os.mount(os.VfsPosix(os.getenv("ROOT") + "/" + _name), "/" + _name)
sys.modules["os"] = Os()
