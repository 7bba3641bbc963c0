"""Raw HTTP connections, for clients that stall or disconnect."""

import socket
from http.client import HTTPResponse


def send_request(client, method, path, body=b"", content_length=None):
    """Return a socket that has sent this request to the server of `client`. `content_length` may exceed the body."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    headers = f"Host: test\r\nAuthorization: {client.headers['authorization']}\r\n"
    headers += f"Content-Length: {content_length or len(body)}\r\n"
    connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode() + body)
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    response.read()
    return response
