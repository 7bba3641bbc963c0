"""Static files of the dashboard and the API explorer, which `api.routes.static_files` serves unmodified."""

NOTICE_FILE = "notice.txt"
"""Optional file in the home directory. Its text is displayed above every view."""
