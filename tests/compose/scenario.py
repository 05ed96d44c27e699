"""The compose cluster as a user gets it, and then one fault after another under load."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DEPLOY = HERE.parent.parent / "deploy"
PROJECT = os.environ["COMPOSE_PROJECT_NAME"]
NETWORK = f"{PROJECT}_zones"
LABEL = f"--label=client-of={PROJECT}"
WORK, BINARY, CHECKER, AWS_CLI = map(Path, sys.argv[1:])
CLIENT = WORK / "client"


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain until {what}")
        time.sleep(0.2)


def with_settings(*command: str | Path) -> list[str | Path]:
    """The command, after the line that `deploy/up` tells users to run."""
    return ["bash", "-c", 'source "$0" && exec "$@"', CLIENT / "env", *command]


def on_internal_network(*command: str | Path) -> list[str | Path]:
    """AWS's clients run from this machine's files, in a container that can reach only the zones."""
    folders = {"/usr", "/lib", "/lib64", "/bin", sys.prefix, sys.base_prefix, str(AWS_CLI), str(HERE), str(CLIENT)}
    return [
        *("docker", "run", "--rm", "--interactive", LABEL, f"--network={NETWORK}", "--dns=127.0.0.1"),
        *(f"--volume={folder}:{folder}:ro" for folder in folders if Path(folder).exists()),
        *("--env=AWS_EC2_METADATA_DISABLED=true", os.environ["BUILD_IMAGE"]),
        *with_settings("env", "AWS_ENDPOINT_URL=https://zone-a:4567", *command),
    ]


def aws(line: str) -> Any:
    return json.loads(run(*on_internal_network(AWS_CLI / "bin/aws", "kinesis", *line.split())) or "null")


def compose(*arguments: str) -> str:
    return run(DEPLOY / "compose", *arguments)


def container(zone: str) -> str:
    filters = (f"--filter=label=com.docker.compose.{label}" for label in (f"project={PROJECT}", f"service=zone-{zone}"))
    return run("docker", "ps", "--all", "--quiet", *filters)


def inspect(zone: str) -> Any:
    return json.loads(run("docker", "inspect", container(zone)))[0]


def address(zone: str) -> str:
    return str(inspect(zone)["NetworkSettings"]["Networks"][NETWORK]["IPAddress"])


def nodes(seen_from: str) -> dict[str, Any]:
    endpoint = f"--endpoint=https://127.0.0.1:{os.environ[f'TRISTREAM_PORT_{seen_from.upper()}']}"
    status = json.loads(run(*with_settings(BINARY, "cluster", "status", "--json", endpoint)))
    return {node["zone"]: node for node in status["nodes"]}


def await_down(zone: str) -> None:
    wait_until(f"zone {zone} is seen to be down", lambda: not nodes("b" if zone == "a" else "a")[zone]["up"])


def await_whole() -> None:
    for zone in "abc":
        ready = (BINARY, "cluster", "ready", f"127.0.0.1:{os.environ[f'TRISTREAM_PORT_{zone.upper()}']}")
        check = lambda ready=ready: subprocess.run(ready, capture_output=True, check=False).returncode == 0
        wait_until(f"zone {zone} is ready", check)
    wait_until(
        "all zones see each other", lambda: all(node["ready"] for zone in "abc" for node in nodes(zone).values())
    )


def faults() -> Iterator[str]:
    """Yields while each fault lasts, and mends it when resumed."""
    run("docker", "kill", container("a"))
    await_down("a")
    yield "zone a killed"
    run("docker", "start", container("a"))
    await_whole()

    run("docker", "network", "disconnect", NETWORK, container("b"))
    await_down("b")
    yield "zone b disconnected"
    run("docker", "network", "connect", "--alias=peer-b", "--alias=zone-b", NETWORK, container("b"))
    await_whole()

    run("docker", "pause", container("c"))
    await_down("c")
    yield "zone c paused"
    run("docker", "unpause", container("c"))
    await_whole()

    old_id = nodes("b")["a"]["id"]
    run("docker", "rm", "--force", container("a"))
    run("docker", "volume", "rm", f"{PROJECT}_data-a")
    yield "zone a's volume removed"
    compose("up", "--detach", "--no-deps", "zone-a")
    await_whole()
    assert nodes("b")["a"]["id"] != old_id

    old_address = address("b")
    run("docker", "kill", container("b"))
    # Docker hands out the lowest free address, so this container takes zone b's.
    squatter = run("docker", "run", "-di", LABEL, f"--network={NETWORK}", os.environ["BUILD_IMAGE"], "sh")
    run("docker", "start", container("b"))
    run("docker", "rm", "--force", squatter)
    assert address("b") != old_address
    await_whole()
    run("docker", "kill", container("c"))
    yield "zone b at a new address, and zone c killed so that b is needed"
    run("docker", "start", container("c"))
    await_whole()

    for zone in "abc":
        run("docker", "restart", container(zone))
        await_whole()
        yield f"zone {zone} restarted"


def bring_up() -> None:
    with ExitStack() as stack:
        for zone in "ABC":
            free = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            os.environ[f"TRISTREAM_PORT_{zone}"] = str(free.getsockname()[1])
    said = run(DEPLOY / "up", CLIENT)
    print(said, flush=True)
    secret = (CLIENT / "admin.key").read_text().strip().split(":")[1]
    assert secret not in said + compose("logs")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (CLIENT, CLIENT / "env", CLIENT / "admin.key"))
    for details in map(inspect, "abc"):
        assert details["Config"]["User"] == "10001:10001"
        assert [port["HostIp"] for port in details["NetworkSettings"]["Ports"]["4567/tcp"]] == ["127.0.0.1"]
    assert "3 of 3 nodes ready" in compose("exec", "-T", "zone-a", "tristream", "cluster", "status")


def use_the_aws_cli() -> None:
    data = base64.b64encode(b"over TLS").decode()
    aws("create-stream --stream-name cli --shard-count 1")
    shard = aws(f"put-record --stream-name cli --partition-key k --data {data}")["ShardId"]
    start = aws(f"get-shard-iterator --stream-name cli --shard-id {shard} --shard-iterator-type TRIM_HORIZON")
    page = aws(f"get-records --shard-iterator {start['ShardIterator']} --endpoint-url https://zone-b:4567")
    assert [record["Data"] for record in page["Records"]] == [data]


def have_the_worker_run_an_application() -> None:
    compose("exec", "-T", "zone-a", "tristream", "stream", "create", "shouted")
    compose(
        "exec",
        "-T",
        "zone-a",
        "tristream",
        "sql",
        "app",
        "create",
        "a",
        "INSERT INTO shouted SELECT upper(data) AS text FROM cli",
    )
    wait_until("the result is there", lambda: run(*with_settings(BINARY, "get", "shouted")) == '{"text":"OVER TLS"}')


def break_things_under_load() -> None:
    commands = with_settings(CHECKER), on_internal_network(sys.executable, "-B", HERE / "aws_workload.py")
    workloads = [subprocess.Popen(it, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for it in commands]

    def await_flow(fault: str | None) -> None:
        for workload in workloads:
            if fault:
                print(fault, file=workload.stdin, flush=True)
        for workload in workloads:
            assert workload.stdout and workload.stdout.readline() == "flowing\n", f"no progress with {fault}"

    try:
        await_flow(None)
        for fault in faults():
            await_flow(fault)
        for workload in workloads:
            verdict = workload.communicate(timeout=300)[0]
            print(verdict, end="", flush=True)
            assert workload.returncode == 0 and verdict.startswith("passed")
    finally:
        for workload in workloads:
            workload.kill()


def come_back_with_the_same_secrets_and_records() -> None:
    key = (CLIENT / "admin.key").read_text()
    assert "zone-a" in compose("run", "--rm", "-T", "init", "init", "/secrets", "--renew")
    compose("down")
    assert not run("docker", "ps", "--quiet", f"--filter=label=com.docker.compose.project={PROJECT}")
    run(DEPLOY / "up", CLIENT)
    assert (CLIENT / "admin.key").read_text() == key
    assert run(*with_settings(BINARY, "get", "cli")) == "over TLS"


bring_up()
use_the_aws_cli()
have_the_worker_run_an_application()
break_things_under_load()
come_back_with_the_same_secrets_and_records()
print("passed: the compose cluster")
