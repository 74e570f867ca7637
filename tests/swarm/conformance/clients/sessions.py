#!/usr/bin/python3
"""One connection to each engine, with its usual client library. Only the time-outs are not the defaults.

The route `forwarded` is the forwarded port of any task, and `local` that of this one. With `named`, the library
picks that task by the service's name. `member` is any member's own port, and `own` that of this one.
Each library is imported where it is used, since an image has only its own engine's.
"""
import base64
import functools
import http.client
import json
import pathlib
import random
import runpy
import socket
import time

PASSWORD = open("/run/secrets/db_root", encoding="utf-8").read().rstrip("\r\n")


def host_of(route):
    if route == "named":
        return "db"
    return "127.0.0.1" if route in ("local", "own", "rival") else random.choice(socket.gethostbyname_ex("db")[2])


def is_direct(route):
    return route in ("member", "own")


@functools.cache
def client_script(name):
    return runpy.run_path(str(pathlib.Path(__file__).parent / name))


class Session:
    """It has `put(key)`, and `has(key)` if the engine can look a key up."""

    term, server, has = 0, "any", None

    def prepare(self):
        """Makes the place for the keys if it is missing, and learns the term."""

    def is_refusal(self, error):
        """Whether the error says for certain that the write was not made."""
        return False


class Postgres(Session):
    def __init__(self, route):
        import psycopg

        self.run = psycopg.connect(
            host=host_of(route), port=5432 if is_direct(route) else 5433, user="postgres", password=PASSWORD,
            autocommit=True, connect_timeout=10, tcp_user_timeout=10000, keepalives_idle=5, keepalives_interval=1,
            target_session_attrs="read-write",
        ).execute

    def prepare(self):
        if not self.run("SELECT to_regclass('writes_key')").fetchone()[0]:
            self.run("CREATE TABLE IF NOT EXISTS writes (key text); CREATE INDEX writes_key ON writes (key)")
        timeline, self.server = self.run(
            "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8), extract(epoch FROM pg_postmaster_start_time())"
        ).fetchone()
        self.term = int(timeline, 16)

    def put(self, key):
        self.run("INSERT INTO writes VALUES (%s)", [key])

    def has(self, key):
        return self.run("SELECT 1 FROM writes WHERE key = %s", [key]).fetchone()

    def is_refusal(self, error):
        return getattr(error, "sqlstate", None) == "25006"


class Valkey(Session):
    """The routes `single` and `rival` lead to a plain server, whose term is the time of its first client."""

    def __init__(self, route):
        import redis

        if route == "sentinel":
            login = {"password": PASSWORD, "socket_timeout": 5}
            host, port = redis.Sentinel([(host_of(route), 26379)], sentinel_kwargs=login).discover_master("mymaster")
        else:
            host, port = host_of(route), 6379 if is_direct(route) else 6380
        # A bare connection never reconnects unseen, so its term stays the same.
        self.connection = redis.Connection(host, port, password=PASSWORD, socket_timeout=15, socket_connect_timeout=3)
        self.is_plain = route in ("single", "rival")

    def prepare(self):
        self.call("SET", "identity", random.random(), "NX")
        self.server = self.call("INFO", "server").split(b"run_id:")[1][:40].decode()
        self.call("SELECT", 15)
        marker = "slotinit:position"
        if self.is_plain:
            marker = self.server
            self.call("SET", marker, time.time_ns(), "NX")
        self.term = int((self.call("GET", marker) or b"0").split()[0])
        self.call("SELECT", 0)

    def call(self, *words):
        self.connection.send_command(*words)
        return self.connection.read_response()

    def put(self, key):
        self.call("SET", key, 1)

    def has(self, key):
        return self.call("EXISTS", key)

    def is_refusal(self, error):
        return type(error).__name__ == "ReadOnlyError"


class Galera(Session):
    def __init__(self, route):
        import pymysql

        self.run = pymysql.connect(
            host=host_of(route), port=3306 if is_direct(route) else 3307, user="root", password=PASSWORD.encode(),
            autocommit=True, read_timeout=15, write_timeout=15,
        ).cursor().execute

    def prepare(self):
        if not self.run("SELECT 1 FROM information_schema.tables WHERE table_schema = 'audit'"):
            self.run("CREATE DATABASE IF NOT EXISTS audit")
            self.run("CREATE TABLE IF NOT EXISTS audit.writes (id CHAR(60) PRIMARY KEY)")

    def put(self, key):
        self.run("INSERT audit.writes VALUES (%s)", [key])

    def has(self, key):
        return self.run("SELECT 1 FROM audit.writes WHERE id = %s", [key])

    def is_refusal(self, error):
        """The member is not ready, or read-only."""
        return error.args[:1] in ((1047,), (1290,))


class Etcd(Session):
    """It uses the server's JSON gateway."""

    def __init__(self, route):
        self.connection = http.client.HTTPConnection(host_of(route), 2379 if is_direct(route) else 2381, timeout=15)
        self.headers = {}
        self.headers["Authorization"] = self.call("auth/authenticate", name="root", password=PASSWORD)["token"]

    def call(self, path, **fields):
        self.connection.request("POST", f"/v3/{path}", json.dumps(fields).encode(), self.headers)
        answer = self.connection.getresponse()
        if answer.status != 200:
            raise ConnectionError(answer.read().decode())
        return json.load(answer)

    def put(self, key):
        self.call("kv/put", key=base64.b64encode(key.encode()).decode())

    def has(self, key):
        return "kvs" in self.call("kv/range", key=base64.b64encode(key.encode()).decode())

    def is_refusal(self, error):
        return "invalid auth token" in str(error)


class Mongodb(Session):
    """On the route `member`, the driver finds the primary."""

    def __init__(self, route):
        connect = client_script("mongodb")["connect"]
        if route == "member":
            self.client = connect("db", replicaSet="rs0")
        else:
            self.client = connect(f"{host_of(route)}:27018", directConnection=True)

    def __del__(self):
        self.client.close()

    def put(self, key):
        self.client.audit.writes.insert_one({"_id": key})

    def has(self, key):
        return self.client.audit.writes.find_one({"_id": key})


class Nats(Session):
    connection = None

    def __init__(self, route):
        script = client_script("nats")
        self.request, self.lib = script["request"], script["lib"]
        self.connection = script["connect"](f"nats://{host_of(route)}:{4222 if is_direct(route) else 4223}")

    def prepare(self):
        if "error" in self.request(self.connection, "$JS.API.STREAM.INFO.writes"):
            stream = {"name": "writes", "subjects": ["writes.*"]}
            self.request(self.connection, "$JS.API.STREAM.CREATE.writes", json.dumps(stream))

    def __del__(self):
        self.lib.natsConnection_Destroy(self.connection)

    def put(self, key):
        if error := self.request(self.connection, "writes.steady", f"<{key}>").get("error"):
            raise ConnectionError(error)


class Rabbitmq(Session):
    def __init__(self, route):
        script = client_script("rabbitmq")
        self.channel = script["channel"](host_of(route), 5672 if is_direct(route) else 5673)
        self.properties = script["PERSISTENT"]

    def prepare(self):
        self.channel.queue_declare("writes", durable=True)

    def put(self, key):
        self.channel.basic_publish("", "writes", f"<{key}>", self.properties, mandatory=True)

    def is_refusal(self, error):
        return type(error).__name__ == "UnroutableError"


BY_DRIVER = {
    "postgres": Postgres, "patroni": Postgres, "valkey": Valkey, "redis": Valkey, "galera": Galera, "etcd": Etcd,
    "mongodb": Mongodb, "nats": Nats, "rabbitmq": Rabbitmq,
}
