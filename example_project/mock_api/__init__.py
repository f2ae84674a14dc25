"""Local stand-ins for the services that the example spiders crawl. Standard library only."""

from .anyhunt import Anyhunt
from .gazette import Gazette
from .github import GitHub
from .server import MockServer, Window
from .shop import Orders, Shop
from .unsplash import Unsplash

__all__ = ["Anyhunt", "Gazette", "GitHub", "MockServer", "Orders", "Shop", "Unsplash", "Window"]
