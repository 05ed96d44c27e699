"""OpenTofu with the AWS provider."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import sdk
from support.cluster import eventually
from support.program import PROGRAMS


def test_streams_and_a_consumer_are_applied_changed_and_destroyed_while_a_zone_dies(own_cluster, balancer, tmp_path):
    installed, folder = os.environ["CLIENT_OPENTOFU"], tmp_path / "module"
    folder.mkdir()
    shutil.copy(PROGRAMS / "streams.tf", folder)
    settings = tmp_path / "tofurc"
    settings.write_text(
        f'provider_installation {{\n  filesystem_mirror {{\n    path = "{installed}/plugins"\n  }}\n}}\n'
    )
    environment = {"TF_CLI_CONFIG_FILE": str(settings), "TF_VAR_endpoint": balancer.url, "TF_INPUT": "0"}
    environment |= os.environ | {"AWS_ENDPOINT_URL": balancer.url, "CHECKPOINT_DISABLE": "1"}

    def tofu(*arguments):
        subprocess.run(
            [f"{installed}/bin/tofu", *arguments, "-no-color"], cwd=folder, env=environment, timeout=600, check=True
        )

    kinesis = sdk.client(own_cluster.url("c"))
    tofu("init")
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(tofu, "apply", "-auto-approve")
        eventually(lambda: applying.done() or len(kinesis.list_streams()["StreamNames"]) == 2, seconds=600)
        own_cluster.kill("a")
        applying.result()
    tofu("plan", "-detailed-exitcode")

    tofu("apply", "-auto-approve", "-var=changed=true")
    tofu("plan", "-detailed-exitcode", "-var=changed=true")
    on_demand, provisioned = sdk.summary(kinesis, "on-demand"), sdk.summary(kinesis, "provisioned")
    assert (on_demand["RetentionPeriodHours"], on_demand["MaxRecordSizeInKiB"]) == (48, 2048)
    assert (provisioned["OpenShardCount"], provisioned["ConsumerCount"]) == (3, 1)
    assert kinesis.list_tags_for_stream(StreamName="provisioned")["Tags"] == [{"Key": "team", "Value": "b"}]

    tofu("destroy", "-auto-approve", "-var=changed=true")
    assert kinesis.list_streams()["StreamNames"] == []
