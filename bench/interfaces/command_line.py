"""Each call starts a process."""

import subprocess
from typing import Any

from processes import run, run_json, words

from .base import CODE, FUNCTION, Interface


class CommandLine(Interface):
    def json(self, *arguments: object) -> Any:
        return run_json(*self.cluster.command(*arguments, "--json"))

    def create_stream(self, name: str, shards: int) -> None:
        self.cluster.run("stream create --on-demand", name, "--shards", shards)

    def resize(self, stream: str, shards: int) -> None:
        self.cluster.run("stream resize", stream, shards)

    def list_shards(self, stream: str) -> int:
        return len(self.json("stream shards --open", stream))

    def list_streams(self) -> int:
        return len(self.json("stream list"))

    def delete_stream(self, name: str) -> None:
        self.cluster.run("stream delete", name)

    def put(self, stream: str, lines: list[bytes]) -> None:
        command = words(*self.cluster.command("put --spread", stream))
        subprocess.run(command, input=b"\n".join(lines), capture_output=True, check=True)

    def get(self, stream: str) -> int:
        return run(*self.cluster.command("get", stream)).count(b"\n")

    def get_in_group(self, stream: str, group: str) -> int:
        return run(*self.cluster.command("get", stream, "--group", group)).count(b"\n")

    def describe_group(self, stream: str, group: str) -> int:
        return len(self.json("group describe", stream, group)["shards"])

    def reset_group(self, stream: str, group: str) -> None:
        self.cluster.run("group reset", stream, group, "--to latest")

    def create_delivery(self, name: str) -> None:
        self.cluster.run("delivery create", name, "--folder", name)

    def list_deliveries(self) -> int:
        return len(self.json("delivery list"))

    def create_trigger(self, stream: str) -> None:
        self.cluster.run("trigger create", stream, FUNCTION, "--from latest")

    def list_triggers(self) -> int:
        return len(self.json("trigger list"))

    def create_application(self, name: str, source: str, sink: str) -> None:
        code = CODE.replace("sink", sink).replace("source_001", source)
        subprocess.run([*words(*self.cluster.command("sql app create", name)), code], capture_output=True, check=True)

    def list_applications(self) -> int:
        return len(self.json("sql app list"))

    def usage(self) -> int:
        return len(self.json("usage")["streams"])
