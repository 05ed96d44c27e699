"""A Lambda function that is both a trigger's and a transformation. A record's data says what becomes of it."""

import base64
import json
import os
from typing import Any


def handler(event: dict[str, Any], _context: object) -> object:
    with open(os.environ["EVENT_LOG"], "a") as log:
        log.write(json.dumps(event) + "\n")
    if "records" in event:
        return {"records": [transformed(record) for record in event["records"]]}
    if any(base64.b64decode(record["kinesis"]["data"]) == b"poison" for record in event["Records"]):
        raise ValueError("poison")
    return None


def transformed(record: dict[str, Any]) -> dict[str, Any]:
    data = base64.b64decode(record["data"])
    if data == b"poison":
        raise ValueError("poison")
    result = {b"drop": "Dropped", b"fail": "ProcessingFailed"}.get(data, "Ok")
    return {"recordId": record["recordId"], "result": result, "data": base64.b64encode(data.upper()).decode()}
