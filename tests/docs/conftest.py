from support.isolation import require_isolation


def pytest_sessionstart():
    require_isolation("tests/docs/run")
