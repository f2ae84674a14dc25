import shutil

import pytest

from tests.journal.conftest import Project
from tests.stored.shop import API, BANNING, PLANS, SHOP


@pytest.fixture
def project(request, network):
    """A copy of the test module's folder ``STORED``, at its time ``NOW``."""
    network.now = request.module.NOW
    shutil.copytree(request.module.STORED, ".", dirs_exist_ok=True)
    shutil.copytree("journal", Project.folder)
    project = Project()
    project.configure(SPIDER_MODULES=["tests.stored.shop"])
    return project


@pytest.fixture
def sites(serve):
    return {url: serve(host=url[8:], scheme="https") for url in (SHOP, API, PLANS, BANNING)}
