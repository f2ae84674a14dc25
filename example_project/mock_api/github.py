"""GitHub's REST limits: for each account, one budget for search and one for the rest."""

import math
import re
import time
from dataclasses import replace

from .server import Call, Reply, Window

#: Each token's account. An account's tokens share its budgets.
ACCOUNTS = {"demo-token-1": 1, "demo-token-2": 2, "demo-token-3": 3}
MAX_PER_PAGE = 100


class GitHub:
    def __init__(self, core: Window, search: Window, repos: int = 150) -> None:
        self.accounts = dict(ACCOUNTS)
        self.windows = {
            (account, resource): replace(window)
            for account in ACCOUNTS.values()
            for resource, window in (("core", core), ("search", search))
        }
        self.repos = repos

    def answer(self, call: Call) -> Reply | None:
        repo = re.fullmatch(r"/repos/(demo/repo-(\d+))", call.path)
        if not repo and call.path != "/search/repositories":
            return None
        account = self.accounts.get(call.headers.get("Authorization", "").removeprefix("Bearer "))
        if account is None:
            return Reply(401, {"message": "Bad credentials"})
        resource = "core" if repo else "search"
        window = self.windows[account, resource]
        if not window.admit():
            reply = Reply(403, {"message": f"API rate limit exceeded for user ID {account}."})
        elif repo:
            reply = Reply(200, {"full_name": repo[1], "subscribers_count": int(repo[2])})
        else:
            reply = self.search(call)
        headers = {
            "X-RateLimit-Limit": window.limit,
            "X-RateLimit-Remaining": window.remaining,
            "X-RateLimit-Used": window.limit - window.remaining,
            "X-RateLimit-Reset": math.ceil(time.time() + window.ends - time.monotonic()),
            "X-RateLimit-Resource": resource,
        }
        return replace(reply, headers=headers)

    def search(self, call: Call) -> Reply:
        try:
            page = max(1, int(call.query.get("page", 1)))
            per_page = min(max(1, int(call.query.get("per_page", 30))), MAX_PER_PAGE)
        except ValueError:
            return Reply(422, {"message": "Validation Failed"})
        numbers = range(self.repos)[(page - 1) * per_page : page * per_page]
        items = [{"full_name": f"demo/repo-{number}"} for number in numbers]
        return Reply(200, {"total_count": self.repos, "items": items})
