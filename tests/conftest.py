import pytest


def pytest_configure(config):
    # The process that only hands out the tests would spend many seconds importing PyTorch.
    if not config.getoption("numprocesses", None):
        config.pluginmanager.import_plugin("common_fixtures")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a study run in one process, so that it is searched once."""
    items.sort(key=lambda item: not item.get_closest_marker("longest"))
    for item in items:
        if {"searched", "custom_study"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("studies"))
