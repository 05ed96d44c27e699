"""Each peer as three nodes, with its fastest settings that keep its durability."""

import os

from processes import PEERS, Group

NODES = range(3)


def start_nats(nodes: Group) -> None:
    routes = ", ".join(f"nats://127.0.0.1:{6222 + node}" for node in NODES)
    for node in NODES:
        config = nodes.folder / f"{node}.conf"
        config.write_text(f"""
            server_name: n{node}
            listen: 127.0.0.1:{4222 + node}
            max_pending: 512MB
            jetstream {{ store_dir: "{nodes.folder}/{node}", sync_interval: always, request_queue_limit: 100000 }}
            cluster {{ name: bench, listen: 127.0.0.1:{6222 + node}, routes: [{routes}] }}
        """)
        nodes.start(f"{node}", PEERS / "nats/usr/sbin/nats-server", "-c", config, env={"GOGC": 400})
    for node in NODES:
        nodes.wait_for_log("metadata leader", f"{node}")


def start_valkey(nodes: Group) -> None:
    for node in NODES:
        folder, config = nodes.folder / f"{node}", nodes.folder / f"{node}.conf"
        folder.mkdir()
        config.write_text(f"""
            bind 127.0.0.1
            port {6379 + node}
            dir "{folder}"
            save ""
            appendonly yes
            appendfsync always
            auto-aof-rewrite-percentage 0
            client-output-buffer-limit replica 0 0 0
            repl-diskless-sync-delay 0
            {"replicaof 127.0.0.1 6379" if node else ""}
        """)
        nodes.start(f"{node}", PEERS / "valkey/bin/valkey-server", config)
    for replica in NODES[1:]:
        nodes.wait_for_log("Finished with success", f"{replica}")


def start_rabbitmq(nodes: Group) -> None:
    programs, plugins = PEERS / "rabbitmq/bin", nodes.folder / "plugins"
    plugins.write_text("[rabbitmq_stream].")
    nodes.start("epmd", programs / "epmd")
    members = "\n".join(f"cluster_formation.classic_config.nodes.{node + 1} = r{node}@localhost" for node in NODES)
    for node in NODES:
        config = nodes.folder / f"{node}.conf"
        config.write_text(
            f"listeners.tcp.1 = 127.0.0.1:{5672 + node}\n"
            f"stream.listeners.tcp.1 = 127.0.0.1:{5552 + node}\n"
            "stream.advertised_host = 127.0.0.1\n"
            f"stream.advertised_port = {5552 + node}\n"
            f"cluster_formation.peer_discovery_backend = classic_config\n{members}\n"
        )
        env = {
            "HOME": nodes.folder,
            "PATH": f"{programs}:{os.environ['PATH']}",
            "CONDA_PREFIX": programs.parent,
            "RABBITMQ_NODENAME": f"r{node}@localhost",
            "RABBITMQ_DIST_PORT": 25672 + node,
            "RABBITMQ_CONFIG_FILE": config,
            "RABBITMQ_ENABLED_PLUGINS_FILE": plugins,
            "RABBITMQ_MNESIA_BASE": nodes.folder / f"{node}",
            "RABBITMQ_LOG_BASE": nodes.folder / f"{node}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none -setcookie bench",
        }
        nodes.start(f"{node}", programs / "rabbitmq-server", env=env)
    for node in NODES:
        nodes.wait_for_log("completed with", f"{node}")


def start_ferrokinesis(node: Group, port: int) -> None:
    """One node, in memory."""
    options = f"--port {port} --shard-limit 1000 --create-stream-ms 0 --delete-stream-ms 0 --log-level error"
    node.start("0", PEERS / "ferrokinesis/bin/ferrokinesis", options)
