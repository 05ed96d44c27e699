"""Reads the same counters through CloudWatch and through `/metrics`."""

import base64
import re
import ssl
import urllib.request
from datetime import UTC, datetime, timedelta
from typing import Any

from .cluster import Cluster, eventually
from .sdk import Json

STATISTICS = ["Sum", "SampleCount", "Minimum", "Maximum", "Average"]


def last_day() -> Json:
    """A span that one period of a day covers."""
    now = datetime.now(UTC)
    return {"StartTime": now - timedelta(hours=23), "EndTime": now + timedelta(minutes=1)}


def named(namespace: str, name: str, **dimensions: str) -> Json:
    listed = [{"Name": name, "Value": value} for name, value in dimensions.items()]
    return {"Namespace": namespace, "MetricName": name, "Dimensions": listed}


class Watch:
    """The metrics of one namespace that have the same dimensions."""

    def __init__(self, cloudwatch: Any, namespace: str, **dimensions: str) -> None:
        self.cloudwatch, self.namespace, self.dimensions = cloudwatch, namespace, dimensions

    def __getitem__(self, name: str) -> Json:
        """Its statistics over all time; empty if it has no samples."""
        metric = named(self.namespace, name, **self.dimensions)
        reply = self.cloudwatch.get_metric_statistics(**metric, **last_day(), Period=86_400, Statistics=STATISTICS)
        (point,) = reply["Datapoints"] or [{}]
        return dict(point)

    def await_sums(self, expected: dict[str, float]) -> None:
        def sums() -> dict[str, float | None]:
            return {name: self[name].get("Sum") for name in expected}

        try:
            eventually(lambda: sums() == expected, seconds=30, pause=0.2)
        except TimeoutError:
            raise AssertionError(f"expected {expected}, and got {sums()}") from None

    def names(self) -> set[str]:
        dimensions = named("", "", **self.dimensions)["Dimensions"]
        pages = self.cloudwatch.get_paginator("list_metrics").paginate(Namespace=self.namespace, Dimensions=dimensions)
        listed = [metric for page in pages for metric in page["Metrics"]]
        return {metric["MetricName"] for metric in listed if len(metric["Dimensions"]) == len(dimensions)}


def scrape(cluster: Cluster, zone: str) -> str:
    request, context = urllib.request.Request(f"{cluster.url(zone)}/metrics"), None
    if cluster.secured:
        request.add_header("Authorization", "Basic " + base64.b64encode(":".join(cluster.admin_key).encode()).decode())
        context = ssl.create_default_context(cafile=cluster.ca_file)
    with urllib.request.urlopen(request, context=context, timeout=30) as response:
        return str(response.read().decode())


def samples(cluster: Cluster, name: str, **labels: str) -> list[float]:
    """Of every zone that runs."""
    pages = "".join(scrape(cluster, zone) for zone in cluster.nodes)
    found = re.findall(rf"^tristream_{name}({{.*}})? (\S+)$", pages, re.MULTILINE)
    return [float(value) for has, value in found if all(f'{key}="{it}"' in has for key, it in labels.items())]
