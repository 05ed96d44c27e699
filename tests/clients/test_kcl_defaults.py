"""The Java KCL with its defaults: CBOR, fan-out, and its own timers."""

import kcl_story


def test_the_kcl_with_its_defaults_needs_nothing_but_tristream(own_cluster, balancer, tmp_path):
    kcl_story.run(own_cluster, balancer, tmp_path, "defaults")
