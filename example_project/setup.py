"""The egg that ``scrapyd-deploy`` builds. The mock stays out of it."""

from setuptools import find_packages, setup

setup(
    name="example",
    version="1.0",
    packages=find_packages(include=["example*"]),
    entry_points={"scrapy": ["settings = example.settings"]},
)
