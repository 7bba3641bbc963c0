"""Loaded into a server through PYTHONPATH. Shortens its timeouts, and adds batch requests that never finish."""

import threading
import time

from paretorec.api import admission
from paretorec.serving.recommender import Recommender
from paretorec_offline.cli import serve

admission.BODY_TIMEOUT_SECONDS = 3
serve.DRAIN_SECONDS = 5
original_recommend_for_users = Recommender.recommend_for_users


def recommend_with_stalls(self, request, user_ids, *arguments, **options):
    """A batch for `endless-*` yields responses until it is cancelled, and one for `stuck` blocks its thread."""
    user_id = user_ids[0] or ""
    if not user_id.startswith(("endless-", "stuck")):
        yield from original_recommend_for_users(self, request, user_ids, *arguments, **options)
        return
    (self.settings.home / f"{user_id}.started").touch()
    if user_id == "stuck":
        threading.Event().wait()
    response = next(original_recommend_for_users(self, request, user_ids, *arguments, **options))
    while True:
        time.sleep(0.05)
        yield response


Recommender.recommend_for_users = recommend_with_stalls
