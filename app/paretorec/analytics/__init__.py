"""Attributes events to the lists that were served, and keeps the totals that reports read.

`RollupUpdater` follows `impressions` and `events`, two or three seconds behind, and maintains two tables:

- `rollups` has the totals of each hour and day, by scenario, kind and priority. `build_report` reads only these.
- `experiment_lists` has `list_count` and `clicked_count` for each `(user_id, experiment)`. It counts the lists that
  carried that experiment, which are those since the user's enrolment, so a click rate needs one row for each user.
  The rows follow merges and erasures, and outlive the impressions' retention.
"""
