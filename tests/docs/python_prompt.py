"""Runs one piece of Python after another, with their variables kept. Each comes as a line of JSON."""

import contextlib
import io
import json
import os
import sys

sys.path[0] = os.getcwd()
variables: dict[str, object] = {}
for line in sys.stdin:
    code, environment = json.loads(line)
    os.environ.update(environment)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, variables)  # noqa: S102
    print(json.dumps(output.getvalue()), flush=True)
