from tests.journal.conftest import project

__all__ = ["project"]
