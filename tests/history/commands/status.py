from scrapy_resilience.commands import status


class Command(status.Command):
    pass
