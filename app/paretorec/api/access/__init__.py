"""Who may call a route: keys, browser tokens, what a token may send, and its rate limit."""
