"""A real Kafka and a real Redis on loopback, for the cluster's tests and benchmark.

They need Java 17, Maven and redis-server. Everything that they write is under `.services/`.
"""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOME = HERE.parent / ".services"
HOST = "127.0.0.1"
KAFKA_PORT, CONTROLLER_PORT, SASL_PORT, REDIS_PORT = 19092, 19093, 19094, 16379
SASL_USER, SASL_PASSWORD = "tester", "only-on-loopback"

_JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{HOME}/jars/*"]
_KAFKA_PROPERTIES = f"""
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{HOST}:{CONTROLLER_PORT}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{HOST}:{KAFKA_PORT},CONTROLLER://{HOST}:{CONTROLLER_PORT},\\
    SASL_PLAINTEXT://{HOST}:{SASL_PORT}
listener.security.protocol.map=\\
    PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required \\
    user_{SASL_USER}="{SASL_PASSWORD}";
log.dirs={HOME}/kafka
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
log.cleaner.dedupe.buffer.size=8388608
"""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    command: list[str]

    def is_up(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def start(self) -> None:
        if self.is_up():
            return
        with (HOME / f"{self.name}.log").open("ab") as log:
            process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (HOME / f"{self.name}.pid").write_text(str(process.pid))
        deadline = time.monotonic() + 180
        while not self.is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} did not start: see {HOME / self.name}.log")
            time.sleep(0.1)

    def stop(self, how: int = signal.SIGTERM) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = int((HOME / f"{self.name}.pid").read_text())
            # After a reboot the number may be another program's, and a dead one has no arguments.
            while os.fsencode(HOME) in _identity(pid):
                os.kill(pid, how)
                time.sleep(0.2)


def _identity(pid: int) -> bytes:
    """Its arguments and, since Redis rewrites those, its working folder."""
    process = Path("/proc", str(pid))
    arguments = (process / "cmdline").read_bytes()
    return arguments and arguments + os.fsencode((process / "cwd").readlink())


KAFKA = Server("kafka", KAFKA_PORT, [*_JAVA, "kafka.Kafka", f"{HOME}/kafka.properties"])
REDIS = Server(
    "redis",
    REDIS_PORT,
    ["redis-server", "--bind", HOST, "--port", str(REDIS_PORT), "--dir", str(HOME), "--save", ""],
)


def start() -> None:
    """Each start that finds Kafka down gives it an empty log."""
    HOME.mkdir(exist_ok=True)
    if not (HOME / "jars").is_dir():
        copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        draft = HOME / "jars.part"
        maven = ["mvn", "--quiet", "--batch-mode", "--file", HERE / "pom.xml"]
        subprocess.run([*maven, copy, f"-DoutputDirectory={draft}"], check=True)
        draft.rename(HOME / "jars")
    if not KAFKA.is_up():
        shutil.rmtree(HOME / "kafka", ignore_errors=True)
        (properties := HOME / "kafka.properties").write_text(_KAFKA_PROPERTIES)
        format = [
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "cellsight-test-cluster",
            "-c",
            properties,
        ]
        subprocess.run([*_JAVA, *format], check=True, capture_output=True)
    KAFKA.start()
    REDIS.start()


def stop() -> None:
    KAFKA.stop(signal.SIGKILL)
    REDIS.stop()
