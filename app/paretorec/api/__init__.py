"""The HTTP layer: a route authorises and validates a request, then calls `serving` or `store`."""
