from tests.journal.conftest import flaky, project

__all__ = ["flaky", "project"]
