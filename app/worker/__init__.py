"""The engine behind a pipe: protocol, server and client."""
