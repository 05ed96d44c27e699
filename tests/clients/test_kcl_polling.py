"""The Java KCL when it polls."""

import kcl_story


def test_the_polling_kcl_needs_nothing_but_tristream(own_cluster, balancer, tmp_path):
    kcl_story.run(own_cluster, balancer, tmp_path, "polling")
