import pytest


@pytest.fixture
def in_temporary_folder():
    """These tests touch no file, and a folder for each took longer than the test."""
