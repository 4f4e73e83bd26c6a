"""One agent for many processes: the HTTP server that owns its journal, and the Python client."""
