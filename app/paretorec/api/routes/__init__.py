"""One module per resource. `create_app` includes each module's routers, and calls its `configure_app(app)`, if any."""
